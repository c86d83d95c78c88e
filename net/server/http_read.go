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
	if p.n == 0 {
		return nil
	}
	if err := connOf(r.Request).sendBlock(r.w, block, p.off, p.n); err != nil {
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
	if err != nil {
		return err
	}
	r.writeHeader(info, p)
	return nil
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
