package blockd_test

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// codeLines returns the lines of some code, without comments and indentation.
func codeLines(code string) (lines []string) {
	for line := range strings.Lines(code) {
		line, _, _ = strings.Cut(line, " //")
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func TestTheGuidesCodeIsThatOfTheExamples(t *testing.T) {
	guide, err := os.ReadFile("docs/embedding.md")
	blocktest.Must(t, err)
	examples, err := os.ReadFile("example_guide_test.go")
	blocktest.Must(t, err)

	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(string(guide), -1)
	if len(blocks) == 0 {
		t.Fatal("the guide has no code")
	}
	rest := codeLines(string(examples))
	for _, block := range blocks {
		for _, line := range codeLines(block[1]) {
			i := slices.Index(rest, line)
			if i < 0 {
				t.Fatalf("the examples lack this line of the guide, or have it in another order: %s", line)
			}
			rest = rest[i+1:]
		}
	}
}
