package blockd_test

import (
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/gotool"
)

const module = "github.com/blockd/blockd"

// mayImport has a row for each public package. Any may also import internal
// packages, through which it must reach no more than its row does.
var mayImport = map[string]string{
	"arena":       "",
	"unified":     "",
	"evict":       "",
	"index":       "arena",
	"mmapdisk":    "arena",
	".":           "arena unified evict index mmapdisk",
	"typed":       ". unified evict",
	"metrics":     ".",
	"rangecache":  ".",
	"shuffle":     ". unified arena",
	"net/auth":    "",
	"net/client":  ". net/auth",
	"net/server":  ". net/auth metrics",
	"net/cluster": ". shuffle net/auth net/client net/server",
	"net/spark":   ". net/auth",
}

func goList(t *testing.T, args ...string) []string {
	out, err := gotool.Run(nil, append([]string{"list"}, args...)...)
	blocktest.Must(t, err)
	return strings.Split(out, "\n")
}

// public returns a package's name in the table, or "" if it needs no row.
func public(pkg string) string {
	rest, ours := strings.CutPrefix(pkg, module)
	if !ours || strings.Contains(rest, "/internal/") {
		return ""
	}
	return path.Clean("." + rest)
}

func reaches(from, to string) bool {
	return slices.ContainsFunc(strings.Fields(mayImport[from]), func(next string) bool { return next == to || reaches(next, to) })
}

func TestImportsPointOneWay(t *testing.T) {
	seen := 0
	for _, line := range goList(t, "-f", `{{.Name}};{{.ImportPath}};{{join .Imports " "}};{{join .Deps " "}}`, "./...") {
		fields := strings.Split(line, ";")
		pkg, imports := public(fields[1]), strings.Fields(fields[2])
		row, listed := mayImport[pkg]
		if fields[0] == "main" || pkg == "" {
			continue
		}
		seen++
		if !listed {
			t.Errorf("%s has no row", pkg)
		}
		for dep := range strings.FieldsSeq(fields[3]) {
			name := public(dep)
			if name == "" {
				continue
			}
			allowed := reaches(pkg, name)
			if slices.Contains(imports, dep) {
				allowed = slices.Contains(strings.Fields(row), name)
			}
			if !allowed {
				t.Errorf("%s imports %s", pkg, name)
			}
		}
	}
	if seen != len(mayImport) {
		t.Errorf("%d packages for %d rows", seen, len(mayImport))
	}
}

func TestTheLibraryLinksNoServer(t *testing.T) {
	for _, dep := range goList(t, "-deps", ".") {
		for _, heavy := range []string{"net/http", "etcd", "grpc", "kong", "prometheus"} {
			if strings.Contains(dep, heavy) && !strings.HasPrefix(dep, "vendor/") {
				t.Errorf("the root package links %s", dep)
			}
		}
	}
}

func TestExamplesImportNothingInternal(t *testing.T) {
	imports := goList(t, "-f", `{{join .Imports "\n"}}`, "./examples/...")
	if !slices.Contains(imports, module) {
		t.Fatalf("the examples import only %q", imports)
	}
	for _, dep := range imports {
		if strings.Contains(dep+"/", "/internal/") {
			t.Errorf("an example imports %s, so nobody can copy it out", dep)
		}
	}
}

// Whoever imports blockd inherits all that its go.mod requires, even for a test behind a tag.
func TestTheModuleRequiresNoTestRig(t *testing.T) {
	text, err := os.ReadFile("go.mod")
	blocktest.Must(t, err)
	for line := range strings.Lines(string(text)) {
		for _, rig := range []string{"go.etcd.io/etcd/server", "chromedp", "porcupine"} {
			if strings.Contains(line, rig) {
				t.Errorf("go.mod requires %s: move what imports it to the module in systest", strings.TrimSpace(line))
			}
		}
		if strings.Contains(line, "=>") {
			t.Errorf("go install refuses a module that replaces another: %s", strings.TrimSpace(line))
		}
	}
}
