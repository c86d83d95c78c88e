package daemon

import (
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestTheRoutesAreRecorded(t *testing.T) {
	var lines []string
	e := sparkExtension(nil)
	for _, rt := range e.Routes {
		lines = append(lines, rt.Method+" /v1/"+e.Name+rt.Path)
	}
	blocktest.WantRecorded(t, "testdata/routes.txt", lines)
}
