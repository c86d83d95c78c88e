package mmapdisk

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/blockd/blockd/internal/lockorder"
)

// An identity is the content of a directory's identityFile. Every directory
// lists all members, so any of them can tell that another is absent.
type identity struct {
	Store    string   `json:"store"`
	Self     string   `json:"self"`
	Revision int      `json:"revision"`
	Members  []member `json:"members"`
}

type member struct {
	ID   string `json:"id"`
	Path string `json:"path"` // as it was when the list last changed
}

func (i *identity) has(id string) bool {
	return slices.ContainsFunc(i.Members, func(m member) bool { return m.ID == id })
}

// indexOfPath returns the place of the member that was last at path, or -1.
func (i *identity) indexOfPath(path string) int {
	return slices.IndexFunc(i.Members, func(m member) bool { return m.Path == path })
}

// membership knows which directories belong to the disk, present or not.
type membership struct {
	ledger *ledger
	syncer *syncer

	unopened []DirStats // what Open had to leave out; fixed once it returns

	mu      lockorder.Mutex
	current identity // with no Self
}

// Absent reports whether one of the disk's directories is missing or set aside.
// Its records cannot be deleted, and are found again when it returns, so the
// caller has to remember the ids that it deletes meanwhile, or call
// [Disk.ForgetAbsent].
func (d *Disk) Absent() bool { return d.ledger.absent.Load() }

// ForgetAbsent gives up on the absent directories for good. Should one come
// back, it is reported and left untouched.
func (d *Disk) ForgetAbsent() error { return d.members.forgetAbsent(d.ctx) }

func (m *membership) forgetAbsent(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	remaining := m.failHung()
	m.current.Members = nil
	m.current.Revision++
	for _, dir := range remaining {
		m.current.Members = append(m.current.Members, member{dir.id, dir.path})
	}
	for _, dir := range remaining {
		if err := m.writeIdentity(ctx, dir); err != nil {
			return err
		}
		dir.syncs.note()
		if err := m.syncer.syncDir(ctx, dir); err != nil {
			return err
		}
	}
	m.ledger.mu.Lock()
	defer m.ledger.mu.Unlock()
	m.ledger.lacksMembers = false
	for _, dir := range m.ledger.dirs {
		if !slices.Contains(remaining, dir) && dir.standing != vacated {
			dir.standing = forgotten
		}
	}
	m.ledger.absent.Store(m.ledger.anyAway())
	return nil
}

// failHung keeps the hung directories from being taken back, and returns those in use.
func (m *membership) failHung() (inUse []*dir) {
	l := m.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, dir := range l.dirs {
		if dir.standing == hung {
			l.setStanding(dir, failed)
		}
		if !dir.isAside() {
			inUse = append(inUse, dir)
		}
	}
	return inUse
}

// anyAway reports whether a member is missing or set aside. l.mu is held.
func (l *ledger) anyAway() bool {
	return l.lacksMembers || slices.ContainsFunc(l.dirs, func(dir *dir) bool { return dir.standing == hung || dir.standing == failed })
}

// admit gives each candidate its id, and makes members of the new ones.
func (m *membership) admit(candidates []*candidate) {
	current := &m.current
	current.Self = ""
	if current.Store == "" {
		current.Store = rand.Text()
	}
	for _, c := range candidates {
		if c.identity.Self != "" {
			c.dir.id = c.identity.Self
			continue
		}
		if i := current.indexOfPath(c.dir.path); i >= 0 && !c.empty() { // it has only lost its identity
			c.dir.id = current.Members[i].ID
			continue
		}
		c.dir.id = rand.Text()
		current.Members = append(slices.Clone(current.Members), member{c.dir.id, c.dir.path})
		current.Revision++
		c.identity, c.isNew = *current, true
		c.identity.Self = c.dir.id
	}
}

// keepOnly forgets the members that are not among the candidates.
func (m *membership) keepOnly(candidates []*candidate) {
	before := len(m.current.Members)
	m.current.Members = slices.DeleteFunc(slices.Clone(m.current.Members), func(one member) bool { return !one.isAmong(candidates) })
	if forgotten := before - len(m.current.Members); forgotten > 0 {
		m.current.Revision++
		m.ledger.log.Warn("giving up on the absent directories", "count", forgotten)
	}
}

func (m member) isAmong(candidates []*candidate) bool {
	return slices.ContainsFunc(candidates, func(c *candidate) bool { return c.dir.id == m.ID })
}

// writeIdentity gives a directory the current list. The caller syncs the directory.
func (m *membership) writeIdentity(ctx context.Context, dir *dir) error {
	own := m.current
	own.Self = dir.id
	return m.ledger.blame(dir, writeDocument(ctx, dir, identityFile, &own))
}
