package server

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/internal/wire"
)

// A comparison says whether a tag marked W/ can match.
type comparison bool

const (
	strong comparison = false
	weak   comparison = true
)

// matches reports whether the lines of an If-Match or If-None-Match name etag.
func matches(lines []string, etag string, how comparison) bool {
	for _, line := range lines {
		for tag := range strings.SplitSeq(line, ",") {
			tag = strings.TrimSpace(tag)
			if how == weak {
				tag = strings.TrimPrefix(tag, "W/")
			}
			if tag == "*" || tag == etag {
				return true
			}
		}
	}
	return false
}

// parseRange returns the part of a block that a Range header asks for, or false
// if it is malformed or lies past the end. Several ranges or another unit get
// the whole block, as RFC 9110 allows, and so does a suffix of an empty one.
func parseRange(header string, size int64) (portion, bool) {
	whole := portion{http.StatusOK, 0, size}
	unit, spec, _ := strings.Cut(header, "=")
	if !strings.EqualFold(strings.TrimSpace(unit), "bytes") || strings.Contains(spec, ",") {
		return whole, true
	}
	from, to, ok := strings.Cut(spec, "-")
	if !ok {
		return portion{}, false
	}
	from, to = strings.TrimSpace(from), strings.TrimSpace(to)
	first, hasFirst := parsePosition(from)
	last, hasLast := parsePosition(to)
	switch {
	case from == "" && hasLast && last > 0:
		if size == 0 {
			return whole, true
		}
		first, last = max(0, size-last), size-1
	case hasFirst && to == "":
		last = size - 1
	case hasFirst && hasLast:
		last = min(last, size-1)
	default:
		return portion{}, false
	}
	return portion{http.StatusPartialContent, first, last - first + 1}, first <= last
}

// parsePosition takes a number too large for an int64 as the largest one.
func parsePosition(digits string) (int64, bool) {
	n, err := strconv.ParseUint(digits, 10, 63)
	return int64(n), err == nil || errors.Is(err, strconv.ErrRange)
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
