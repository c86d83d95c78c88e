package server

import (
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/internal/frame"
)

func TestEveryRouteAndMessageHasARowInTheAccessTable(t *testing.T) {
	for _, rt := range routesWith([]Extension{{Name: "x", Routes: []Route{{}, {AnyUser: true}}}}) {
		if access[rt.action].allows == nil || rt.action == probing && rt.path != "/healthz" && rt.path != "/readyz" {
			t.Errorf("%s %s has no row, or is open", rt.method, rt.path)
		}
	}
	for i, row := range &messages {
		// These two only go on with a request that was allowed.
		if kind := frame.Type(i); kind.Known() && !kind.FromServer() && kind != frame.Commit && kind != frame.Cancel {
			if access[row.action].allows == nil || row.action == probing {
				t.Errorf("%v has no row, or is open", kind)
			}
		}
	}
}

func TestTheRoutesAreRecorded(t *testing.T) {
	var lines []string
	for _, rt := range routesWith(nil) {
		lines = append(lines, rt.method+" "+rt.path)
		for _, param := range rt.params {
			lines = append(lines, rt.method+" "+rt.path+"?"+param)
		}
	}
	blocktest.WantRecorded(t, "testdata/routes.txt", lines)
}
