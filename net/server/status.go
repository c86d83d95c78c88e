package server

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/diagnosis"
	"github.com/blockd/blockd/internal/release"
)

// A Problem is one thing that is wrong now. Its Severity is "critical", "warning" or
// "notice", and its What and Remedy are whole sentences, which every user may read.
type Problem = diagnosis.Problem

type serverStatus struct {
	Connections int           `json:"connections"`
	Sent        int64         `json:"sent"`
	Received    int64         `json:"received"`
	Build       release.Build `json:"build"`
}

func (h *handler) status(context.Context, question) (json.RawMessage, error) { return h.figures() }

// figures returns the store's figures, with keys added for what is wrong, for the server
// and for each extension.
func (h *handler) figures() (json.RawMessage, error) {
	stats, traffic := h.store.Stats(), &h.conns.traffic
	object, err := json.Marshal(struct {
		blockd.Stats
		Problems []Problem    `json:"problems"`
		Server   serverStatus `json:"server"`
	}{stats, h.problems(stats), serverStatus{len(h.conns.slots), traffic.sent.Load(), traffic.received.Load(), release.Current()}})
	if err != nil {
		return nil, err
	}
	for _, e := range h.extensions {
		if e.Status == nil {
			continue
		}
		value, err := e.Status()
		if err != nil {
			return nil, err
		}
		object = fmt.Appendf(object[:len(object)-1], ",%q:%s}", e.Name, value)
	}
	return object, nil
}

// problems returns the worst first.
func (h *handler) problems(stats blockd.Stats) []Problem {
	all := append([]Problem{}, h.watch.Problems(stats, time.Now())...)
	for _, e := range h.extensions {
		if e.Problems != nil {
			all = append(all, e.Problems()...)
		}
	}
	diagnosis.Sort(all)
	return all
}

// keepWatching follows the store's counts until ctx ends.
func (h *handler) keepWatching(ctx context.Context) {
	ticks := time.Tick(time.Second)
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-ticks:
			h.watch.Observe(h.store.Stats(), now, h.log)
		}
	}
}

// whoIsCalling tells callers their own name and rights.
func (*handler) whoIsCalling(r request) error {
	var name string
	if r.rights != anyone {
		name = r.rights.User()
	}
	return r.reply(json.Marshal(struct {
		User  string   `json:"user"`
		Admin bool     `json:"admin"`
		View  []string `json:"view"`
	}{name, r.rights.Admin(), append([]string{}, r.rights.Visible("")...)}))
}
