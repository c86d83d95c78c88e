package blocktest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// releaseHeading begins a record, and is followed by the name of its release.
const releaseHeading = "# Release "

// WantRecorded fails the test unless lines include every line of a file that records
// what a release promised. Lines that the file lacks are new, and pass.
//
// If BLOCKD_RECORD names a release and no promise is broken, it rewrites the file as
// the record of that release. So a record can only grow.
func WantRecorded(t testing.TB, path string, lines []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	record := strings.Split(strings.TrimSpace(string(text)), "\n")
	release, named := strings.CutPrefix(record[0], releaseHeading)
	if !named || len(record) == 1 {
		t.Fatalf("%s must begin with %q and a name, and then list what that release promised", path, releaseHeading)
	}
	for _, line := range record[1:] {
		if !slices.Contains(lines, line) {
			t.Errorf("%s: release %s promised what is now changed or gone: %s", path, release, line)
		}
	}
	if next := os.Getenv("BLOCKD_RECORD"); next != "" && !t.Failed() {
		Must(t, os.WriteFile(path, fmt.Appendln(nil, releaseHeading+next+"\n"+strings.Join(lines, "\n")), 0o644))
	}
}
