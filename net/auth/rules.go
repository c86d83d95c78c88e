// Package auth says who is calling and what they may do. It reads the users file
// that docs/security.md describes, and knows nothing of routes or protocols.
//
// A caller shows a [Credential]. The [Rules] in force turn it into [Rights], afresh
// for each request, so a change to the file also reaches open connections.
package auth

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/blockd/blockd/internal/tomlfile"
)

// everyone is the name under which all listed users are granted something.
const everyone = "*"

// A Grant is what one table of the file allows. The empty prefix covers all ids.
type Grant struct {
	View   []string `toml:"view,omitempty"   json:"view,omitempty"`
	Modify []string `toml:"modify,omitempty" json:"modify,omitempty"`
	Admin  bool     `toml:"admin,omitempty"  json:"admin,omitempty"`
}

// A User is an entry of the file. It is authenticated by a token, or by a client
// certificate with its name.
type User struct {
	Name   string   `toml:"-"                json:"name"`
	Groups []string `toml:"groups,omitempty" json:"groups,omitempty"`
	Grant
}

type userTable struct {
	Tokens []string `toml:"tokens,omitempty"`
	User
}

type document struct {
	Version   int                  `toml:"version"`
	Users     map[string]userTable `toml:"users"`
	Groups    map[string]Grant     `toml:"groups"`
	Anonymous struct {
		View []string `toml:"view"`
	} `toml:"anonymous"`
}

// Rules are one version of the users file. They never change.
type Rules struct {
	users     []User
	byName    map[string]*Rights
	byToken   map[tokenHash]*Rights
	anonymous *Rights
}

// Tokens are 128 random bits, so a plain hash is all that they need.
type tokenHash [sha256.Size]byte

const hashPrefix = "sha256:"

func (h tokenHash) String() string { return hashPrefix + hex.EncodeToString(h[:]) }

func parseHash(text string) (h tokenHash, ok bool) {
	digits, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), hashPrefix)
	raw, err := hex.DecodeString(digits)
	if !ok || err != nil || len(raw) != len(h) {
		return h, false
	}
	return tokenHash(raw), true
}

// takes says what each key of the file expects.
func takes(key string) string {
	switch key {
	case "view", "modify", "tokens", "groups":
		return `a list such as ["a", "b"]`
	case "admin":
		return "true or false"
	case "version":
		return "a whole number"
	}
	return ""
}

func decode(text []byte) (doc document, err error) {
	err = tomlfile.Decode(text, &doc, takes)
	if err == nil && doc.Version > 1 {
		return doc, fmt.Errorf("it has version %d, and this release reads 1", doc.Version)
	}
	return doc, err
}

// Parse reads the text of a users file.
func Parse(text []byte) (*Rules, error) {
	doc, err := decode(text)
	if err != nil {
		return nil, err
	}
	anonymous, all := Grant{View: doc.Anonymous.View}, doc.Users[everyone]
	if all.Tokens != nil || all.Groups != nil {
		return nil, fmt.Errorf("user %q stands for all users, and takes neither tokens nor groups", everyone)
	}
	delete(doc.Users, everyone)
	r := &Rules{byName: map[string]*Rights{}, byToken: map[tokenHash]*Rights{}, anonymous: newRights("", anonymous)}
	for _, name := range slices.Sorted(maps.Keys(doc.Users)) {
		user := doc.Users[name]
		if err := checkName(name); err != nil {
			return nil, err
		}
		user.Name = name
		grants := []Grant{user.Grant, all.Grant, anonymous}
		for _, group := range user.Groups {
			grant, ok := doc.Groups[group]
			if !ok {
				return nil, fmt.Errorf("user %q is in the group %q, which has no table", name, group)
			}
			grants = append(grants, grant)
		}
		r.users = append(r.users, user.User)
		r.byName[name] = newRights(name, grants...)
		for i, token := range user.Tokens {
			hash, ok := parseHash(token)
			if !ok {
				return nil, fmt.Errorf("token %d of user %q is not %q and 64 hex digits: the file takes hashes, not tokens", i+1, name, hashPrefix)
			}
			if other := r.byToken[hash]; other != nil && other.user != name {
				return nil, fmt.Errorf("users %q and %q have the same token", other.user, name)
			}
			r.byToken[hash] = r.byName[name]
		}
	}
	return r, nil
}

func checkName(name string) error {
	if name == "" || name == everyone || len(name) > 256 || name != strings.TrimSpace(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return fmt.Errorf("%q is no user's name: that has 1 to 256 bytes that print, no space at either end, and is not %q", name, everyone)
	}
	return nil
}

// Users lists the users in the order of their names.
func (r *Rules) Users() []User { return slices.Clone(r.users) }

// A Credential is what a caller has shown. The zero value is anonymous.
type Credential struct {
	hasToken bool
	token    tokenHash
	name     string
}

// Token returns the credential of whoever has sent a token.
func Token(token string) Credential {
	return Credential{hasToken: true, token: sha256.Sum256([]byte(token))}
}

// Certificate returns the credential of a verified client certificate's name.
func Certificate(name string) Credential { return Credential{name: name} }

// Rights returns what a caller may do, or false if the credential is nobody's.
func (r *Rules) Rights(c Credential) (rights *Rights, ok bool) {
	switch {
	case c.hasToken:
		rights, ok = r.byToken[c.token]
	case c.name != "":
		rights, ok = r.byName[c.name]
	default:
		rights, ok = r.anonymous, true
	}
	return rights, ok
}
