package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
	"github.com/blockd/blockd/net/internal/wire"
)

func (h *handler) put(r request) error {
	if err := r.refuseHeaders("If-Match", "Content-Range"); err != nil {
		return err
	}
	options, err := wire.DecodePut(r.query, r.Header)
	if err != nil {
		return err
	}
	if !options.HasSize && r.ContentLength >= 0 {
		options.HasSize, options.Size = true, r.ContentLength
	}
	var result backend.PutResult
	options.Caller, options.Result = verdict.Plain, &result
	w, err := h.store.Create(r.Context(), r.id, func(o *backend.PutOptions) { *o = options })
	if err != nil {
		return err
	}
	defer w.Close()

	body := &upload{request: r.Request, conn: connOf(r.Request)}
	if r.ContentLength == 0 { // the connection is being watched already
		body.err = io.EOF
	}
	if _, err := w.ReadFrom(body); err != nil {
		return body.blame(r.w, err)
	}
	if _, err := h.permit(&r.caller, writing, "put", r.id); err != nil { // the rules may have changed since
		return err
	}
	if err := w.Commit(); err != nil {
		return err
	}
	r.w.Header().Set(wire.ETagHeader, wire.ETag(result.Version))
	if result.Replaced {
		r.w.WriteHeader(http.StatusNoContent)
	} else {
		r.w.WriteHeader(http.StatusCreated)
	}
	return nil
}

// An upload is a request's body, which has to keep coming while it is being read.
// Time spent waiting for the store is not held against the peer.
type upload struct {
	request *http.Request
	conn    *conn
	err     error // what ended the body
}

func (u *upload) Read(p []byte) (n int, err error) {
	// Past the end, the connection is watched for the peer to hang up, and an
	// expired deadline would pass for that.
	if u.err != nil {
		return 0, u.err
	}
	patient := &u.conn.socket().patient
	patient.Store(true)
	n, u.err = u.request.Body.Read(p)
	patient.Store(false)
	if errors.Is(u.err, io.EOF) {
		u.request.Trailer = nil // see checkHead
		u.conn.requestEnded()
	}
	return n, u.err
}

// blame returns the peer's fault if it broke the upload, and otherwise err. Nothing
// that follows a broken upload is taken for a request.
func (u *upload) blame(w http.ResponseWriter, err error) error {
	if u.err == nil || errors.Is(u.err, io.EOF) {
		return err
	}
	w.Header()["Connection"] = closing
	if errors.Is(u.err, os.ErrDeadlineExceeded) {
		return refuse(http.StatusRequestTimeout, "nothing was stored: no byte of the upload came for %v", u.conn.stall)
	}
	return refuse(http.StatusBadRequest, "nothing was stored: the upload broke off: %v", u.err)
}

func (h *handler) delete(r request) error {
	if err := r.refuseHeaders("If-Match", "If-None-Match"); err != nil {
		return err
	}
	return r.done(h.store.Delete(r.forPlain(), r.id))
}

func (h *handler) deletePrefix(r request) error {
	if err := r.refuseHeaders("If-Match", "If-None-Match"); err != nil {
		return err
	}
	n, err := h.store.DeletePrefix(r.forPlain(), r.query.Get("prefix"))
	if err != nil {
		return err
	}
	writeJSON(r.w, http.StatusOK, wire.Deleted{Deleted: n})
	return nil
}

// refuseHeaders fails a request that has one of the named headers, which the
// server cannot honour and would destroy data by ignoring.
func (r request) refuseHeaders(names ...string) error {
	for _, name := range names {
		if r.Header[name] != nil {
			return fmt.Errorf("%w: %s does not take %s", blockd.ErrInvalidOption, r.Method, name)
		}
	}
	return nil
}

func (h *handler) sync(r request) error {
	return r.done(h.store.Sync(r.forPlain()))
}

// forPlain returns the context for a delete or a Sync, in which all callers over HTTP
// count as one.
func (r request) forPlain() context.Context {
	return verdict.For(r.Context(), &verdict.Call{Caller: verdict.Plain})
}
