package sparktest

import (
	"bytes"
	"crypto/rand"
	"fmt"
)

// A Run makes the blocks and the messages of the plugin. Its Executor has no files.
type Run struct{ Executor }

// NewRun returns a run with a random name.
func NewRun() Run {
	var random [16]byte
	rand.Read(random[:])
	return Run{Executor{App: fmt.Sprintf("blockd-%x", random), ID: "blockd-alone"}}
}

// MarkID returns the id of the run's mark.
func (r Run) MarkID() string { return "spark/runs/" + r.App }

// Mark returns the content of the run's mark.
func (r Run) Mark(app string, leaseSeconds int) []byte {
	return fmt.Appendf(nil, `{"version":1,"run":%q,"app":%q,"lease_seconds":%d,"renewed":"2026-01-02T03:04:05.678Z"}`, r.App, app, leaseSeconds)
}

// OutputID returns the id of a map's output.
func (r Run) OutputID(shuffle int, mapID int64) string {
	return fmt.Sprintf("spark/%s/%d/%d", r.App, shuffle, mapID)
}

// Output returns the content of a map's output, given a block for each reducer.
func Output(blocks ...[]byte) []byte {
	return Encode([]byte("BSO\x01"), len(blocks), indexOf(blocks), bytes.Join(blocks, nil))
}
