package server

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/wire"
)

// The number of blocks on a page when no limit is given, and at most.
const (
	defaultPageSize = 1000
	maxPageSize     = 10000
)

// list writes a wire.Page entry by entry: with long ids a page takes megabytes,
// which no connection may hold.
func (h *handler) list(r request) (err error) {
	limit := int64(defaultPageSize)
	if r.query.Get("limit") != "" {
		limit, err = wire.Int(r.query, "limit", 1)
		if err != nil {
			return err
		}
	}
	const opening = `{"blocks":[`
	r.w.Header()["Content-Type"] = jsonType
	var count int64
	var last, next string
	for info, err := range listVisible(r.Context(), h.store, r.rights, r.query.Get("prefix"), r.query.Get("after")) {
		if err != nil && count == 0 {
			return err
		}
		if err != nil {
			h.noisy.Warn("a listing broke off", "from", r.RemoteAddr, "error", err)
			cutOff()
		}
		if count == min(limit, maxPageSize) {
			next = last
			break
		}
		if count == 0 {
			writeAfter(r.w, opening, info)
		} else {
			writeAfter(r.w, ",", info)
		}
		count, last = count+1, info.ID
	}
	if count == 0 {
		fmt.Fprint(r.w, opening)
	}
	writeAfter(r.w, `],"next":`, next)
	fmt.Fprint(r.w, "}\n")
	return nil
}

// writeAfter writes some punctuation and then a value as JSON.
func writeAfter[T blockd.Info | string](w io.Writer, punctuation string, value T) {
	encoded, err := json.Marshal(value)
	if err != nil {
		cutOff()
	}
	if _, err := io.WriteString(w, punctuation); err != nil {
		cutOff()
	}
	if _, err := w.Write(encoded); err != nil {
		cutOff()
	}
}
