package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Each call of in is inside the lock, and each call of out is outside it.
const lockingSource = `package p

import "sync"

type box struct{ mu sync.Mutex }

func (b *box) early(ok bool) {
	out()
	b.mu.Lock()
	if ok {
		in()
		b.mu.Unlock()
		out()
		return
	}
	in()
	b.unlock()
	out()
}

func deferred(boxes []box) {
	boxes[0].mu.Lock()
	defer boxes[0].mu.Unlock()
	in()
}

func other() {
	out()
}
`

func TestSectionsFollowTheSource(t *testing.T) {
	root, found := t.TempDir(), sections{}
	if err := os.WriteFile(filepath.Join(root, "p.go"), []byte(lockingSource), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := found.addPackage(root, "."); err != nil {
		t.Fatal(err)
	}
	for i, line := range strings.Split(lockingSource, "\n") {
		want, isCall := map[string]string{"in()": "p.box.mu", "out()": ""}[strings.TrimSpace(line)]
		if got := strings.Join(found.held([]place{placeOf("", "p.go", i+1)}), ","); isCall && got != want {
			t.Errorf("line %d holds %q, want %q", i+1, got, want)
		}
	}
}
