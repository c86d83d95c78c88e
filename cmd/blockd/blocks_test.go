package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

func TestRemovingSeveralBlocksAndRehearsingIt(t *testing.T) {
	eachWay(t, func(t *testing.T, u user) {
		for _, id := range []string{"a/1", "a/2", "b,c", "d", "e"} {
			u.ok("", "put", id)
		}
		if r := u.ok("", "rm", "-rn", "a/", "a/1", "d"); r.Stdout != "a/1\na/2\nd\n" || r.Stderr != "would delete 3 blocks\n" {
			t.Errorf("a dry run printed %+v", r)
		}
		u.prints(`{"would_delete":2}`+"\n", "rm", "--dry-run", "--json", "d", "b,c")
		user{t, u.flags, []string{"BLOCKD_DRY_RUN=1"}}.prints("e\n", "rm", "e")
		u.fails(1, "not found", "rm", "--dry-run", "a/")
		u.fails(2, "empty", "rm", "-r", "a/", "")
		u.prints("a/1\na/2\nb,c\nd\ne\n", "ls")

		if r := u.run("", "rm", "d", "absent", "b,c"); r.Code != 1 || !strings.Contains(r.Stderr, "deleted 2 blocks") || !strings.Contains(r.Stderr, `"absent"`) {
			t.Errorf("rm with a missing id: %+v", r)
		}
		u.prints(`{"deleted":3}`+"\n", "rm", "-r", "a/", "e", "--json")
		u.prints("", "ls")
	})
}

func TestGetVerifiesOnRequest(t *testing.T) {
	dir, data := t.TempDir(), blocktest.Data(1, 12<<20)
	// The file's key is that of serve, and must not be taken for the flag of get.
	settings := writeFile(t, filepath.Join(t.TempDir(), "blockd.toml"), "verify = 'first'")
	d := daemontest.Start(t, daemontest.Serve(t, dir, "--config", settings))
	u, out := as(t, "--server", d.URL, "--config", settings), filepath.Join(t.TempDir(), "out")
	u.ok(string(data), "put", "x", "--level", "disk", "--durable")
	u.ok("", "get", "x", out, "--verify")
	blocktest.Flip(t, dir, data, 11<<20)
	r := u.run("", "get", "x", out, "--verify")
	if r.Code != 1 || !strings.Contains(r.Stderr, "damaged") || strings.Count(r.Stderr, `"x"`) != 1 {
		t.Errorf("get --verify of a damaged block: %+v", r)
	}
	wantFile(t, out, string(data))
}
