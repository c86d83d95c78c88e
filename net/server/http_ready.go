package server

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/blockd/blockd"
)

// A readier is a store that knows by itself when it cannot serve, as a cluster's node does.
type readier interface{ Ready() error }

// ready answers anybody, so its reasons name no path and no block.
func (h *handler) ready(r request) error {
	if h.readier != nil {
		if err := h.readier.Ready(); err != nil {
			return refuse(http.StatusServiceUnavailable, "%v", err)
		}
	}
	dirs := h.store.Stats().Dirs
	if len(dirs) > 0 && !slices.ContainsFunc(dirs, func(d blockd.DirStats) bool { return d.Error == "" }) {
		return refuse(http.StatusServiceUnavailable, "no directory of the store can be used")
	}
	fmt.Fprintln(r.w, "ok")
	return nil
}
