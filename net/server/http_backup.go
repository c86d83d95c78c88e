package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/backup"
)

var errNoOwnStore = fmt.Errorf("%w: this server stands in front of something other than a store", errors.ErrUnsupported)

// backup answers with a stream for [backup.Receive]. A failure after its start is told in there.
func (h *handler) backup(r request) error {
	if h.own == nil {
		return errNoOwnStore
	}
	body := &upload{request: r.Request, conn: connOf(r.Request)}
	if r.ContentLength == 0 { // the connection is being watched already
		body.err = io.EOF
	}
	r.w.Header()["Content-Type"] = octetStream
	err := backend.Of(h.own).SendBackup(r.Context(), body, r.w)
	switch {
	case err == nil:
		h.log.Info("a backup has been sent", "from", r.caller.address)
	case errors.Is(err, backup.ErrTold):
		h.log.Warn("a backup has failed", "from", r.caller.address, "error", err)
		r.w.(http.Flusher).Flush()
		cutOff()
	case errors.Is(err, backup.ErrBusy):
		return refuse(http.StatusConflict, "%v", err)
	case errors.Is(err, backup.ErrBadRequest):
		return refuse(http.StatusBadRequest, "%v", err)
	}
	return err
}

// vacate answers when the directory is empty.
func (h *handler) vacate(ctx context.Context, q question) (json.RawMessage, error) {
	if h.own == nil {
		return nil, errNoOwnStore
	}
	if q.subject == "" {
		return nil, fmt.Errorf("%w: name the directory to empty, in the parameter dir", blockd.ErrInvalidOption)
	}
	if err := h.own.Vacate(ctx, q.subject); err != nil {
		return nil, err
	}
	h.log.Info("a directory has been emptied, and is no part of the store any more", "dir", q.subject)
	return json.RawMessage("{}"), nil
}
