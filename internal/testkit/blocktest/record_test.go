package blocktest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A verdict notes a failure instead of passing it on to the test.
type verdict struct {
	testing.TB
	failed bool
}

func (v *verdict) Errorf(string, ...any) { v.failed = true }
func (v *verdict) Failed() bool          { return v.failed }

func TestARecordCanOnlyGrow(t *testing.T) {
	const first = "# Release one\na\nb\n"
	for _, c := range []struct {
		name, lines, release string
		fails                bool
		after                string
	}{
		{name: "unchanged", lines: "a b", after: first},
		{name: "added", lines: "a c b", after: first},
		{name: "removed", lines: "a", fails: true, after: first},
		{name: "changed", lines: "a B", fails: true, after: first},
		{name: "added at a release", lines: "a c b", release: "two", after: "# Release two\na\nc\nb\n"},
		{name: "removed at a release", lines: "a c", release: "two", fails: true, after: first},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv("BLOCKD_RECORD", c.release)
			path := filepath.Join(t.TempDir(), "record.txt")
			Must(t, os.WriteFile(path, []byte(first), 0o600))
			v := &verdict{TB: t}
			WantRecorded(v, path, strings.Fields(c.lines))
			after, err := os.ReadFile(path)
			Must(t, err)
			if v.failed != c.fails || string(after) != c.after {
				t.Errorf("failed: %v, and the record is %q; want %v and %q", v.failed, after, c.fails, c.after)
			}
		})
	}
}
