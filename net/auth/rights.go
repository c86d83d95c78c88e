package auth

import (
	"slices"
	"strings"
)

// Rights are all that one caller has been granted. Modify includes view, and admin
// includes both for every id.
type Rights struct {
	user         string
	admin        bool
	view, modify prefixes
}

func newRights(user string, grants ...Grant) *Rights {
	r := &Rights{user: user}
	for _, g := range grants {
		r.admin = r.admin || g.Admin
		r.view = append(r.view, g.View...)
		r.modify = append(r.modify, g.Modify...)
	}
	if r.admin {
		r.modify = prefixes{""}
	}
	r.view = append(r.view, r.modify...).reduced()
	r.modify = r.modify.reduced()
	return r
}

// Unlimited returns the rights of an admin who is in no file.
func Unlimited(name string) *Rights { return newRights(name, Grant{Admin: true}) }

// User returns the caller's name, which is empty if the caller is anonymous.
func (r *Rights) User() string { return r.user }

// Admin reports whether the caller may control the daemon.
func (r *Rights) Admin() bool { return r.admin }

// MayView reports whether the caller may read an id.
func (r *Rights) MayView(id string) bool { return r.view.cover(id) }

// MayModify reports whether the caller may write or delete an id, and so also all
// ids that start with it.
func (r *Rights) MayModify(id string) bool { return r.modify.cover(id) }

// MayModifyAny reports whether there is any id that the caller may modify.
func (r *Rights) MayModifyAny() bool { return len(r.modify) > 0 }

// Visible narrows a prefix to what the caller may view of it. The results are in
// order, and no id starts with two of them.
func (r *Rights) Visible(prefix string) []string {
	if r.view.cover(prefix) {
		return []string{prefix}
	}
	return slices.DeleteFunc(slices.Clone(r.view), func(p string) bool { return !strings.HasPrefix(p, prefix) })
}

// prefixes are sorted, and none starts with another, once they are reduced.
type prefixes []string

func (p prefixes) reduced() (kept prefixes) {
	for _, prefix := range slices.Sorted(slices.Values(p)) {
		if !kept.cover(prefix) {
			kept = append(kept, prefix)
		}
	}
	return kept
}

func (p prefixes) cover(id string) bool {
	i, found := slices.BinarySearch(p, id)
	return found || i > 0 && strings.HasPrefix(id, p[i-1])
}
