package server

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/wire"
)

func readOptions(verify, stale bool) (options []blockd.ReadOption) {
	if verify {
		options = append(options, blockd.Verify())
	}
	if stale {
		options = append(options, blockd.Stale())
	}
	return options
}

func (r request) readOptions() ([]blockd.ReadOption, error) {
	verify, verifyErr := wire.Bool(r.query, "verify")
	stale, staleErr := wire.Bool(r.query, "stale")
	return readOptions(verify, stale), cmp.Or(verifyErr, staleErr)
}

func (h *handler) get(r request) error {
	options, err := r.readOptions()
	if err != nil {
		return err
	}
	block, err := h.store.Get(r.Context(), r.id, options...)
	if err != nil {
		return err
	}
	defer block.Close()

	p, err := r.choose(block.Info())
	if err != nil {
		return err
	}
	if p.off > 0 {
		// Get has verified the first chunk only. Damage where the range starts
		// can still be a 404.
		if _, err := block.ReadAt(make([]byte, 1), p.off); err != nil {
			return err
		}
	}
	r.writeHeader(block.Info(), p)
	if p.n > 0 && connOf(r.Request).sendBlock(r.w, block, p.off, p.n) != nil {
		cutOff()
	}
	return nil
}

func (h *handler) head(r request) error {
	options, err := r.readOptions()
	if err != nil {
		return err
	}
	info, err := h.store.Stat(r.Context(), r.id, options...)
	if err != nil {
		return err
	}
	p, err := r.choose(info)
	if err == nil {
		r.writeHeader(info, p)
	}
	return err
}

// A portion is a reply's status and the bytes of the block that it carries.
type portion struct {
	status int
	off, n int64
}

// choose applies the request's conditions and range, in the order of RFC 9110.
func (r request) choose(info blockd.Info) (portion, error) {
	if tags := r.Header["If-Match"]; tags != nil && !matches(tags, wire.ETag(info.Version), strong) {
		return portion{}, refuse(http.StatusPreconditionFailed, "block %q has changed: its ETag is now %s", r.id, wire.ETag(info.Version))
	}
	if tags := r.Header["If-None-Match"]; tags != nil && matches(tags, wire.ETag(info.Version), weak) {
		return portion{status: http.StatusNotModified}, nil
	}
	whole := portion{http.StatusOK, 0, info.Size}
	ranges := r.Header["Range"]
	if len(ranges) != 1 || r.Method != http.MethodGet {
		return whole, nil
	}
	if tag := r.Header.Get("If-Range"); tag != "" && tag != wire.ETag(info.Version) {
		return whole, nil
	}
	p, ok := parseRange(ranges[0], info.Size)
	if !ok {
		r.w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", info.Size))
		return portion{}, refuse(http.StatusRequestedRangeNotSatisfiable, "%q is no range of the %d bytes of block %q", ranges[0], info.Size, r.id)
	}
	return p, nil
}

func (r request) writeHeader(info blockd.Info, p portion) {
	header := r.w.Header()
	wire.SetInfo(header, info)
	if p.status != http.StatusNotModified {
		header["Content-Type"] = octetStream
		header["Accept-Ranges"] = byteRanges
		header["Content-Length"] = []string{strconv.FormatInt(p.n, 10)}
	}
	if p.status == http.StatusPartialContent {
		header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", p.off, p.off+p.n-1, info.Size))
	}
	r.w.WriteHeader(p.status)
}
