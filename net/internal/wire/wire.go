// Package wire is the vocabulary of the daemon's port: paths, headers, and the
// spelling of options and errors.
package wire

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/blockd/blockd"
)

// The routes. An id follows BlockPath.
const (
	BlockPath  = "/v1/blocks/"
	BlocksPath = "/v1/blocks"
	BackupPath = "/v1/backup"
	SyncPath   = "/v1/sync"
	StatusPath = "/v1/status"
	NativePath = "/v1/native"
	HealthPath = "/healthz"
)

// Header names, in net/http's canonical form so that they can index a Header.
const (
	ETagHeader    = "Etag"
	ErrorHeader   = "Blockd-Error"
	tierHeader    = "Blockd-Tier"
	nodesHeader   = "Blockd-Nodes"
	levelHeader   = "Blockd-Level"
	expiresHeader = "Blockd-Expires"
)

// A Page is one answer to a listing.
type Page struct {
	Blocks []blockd.Info `json:"blocks"`
	// Next is the after of the following page, and empty on the last.
	Next string `json:"next"`
}

// Deleted is the answer to the deletion of a prefix.
type Deleted struct {
	Deleted int `json:"deleted"`
}

// ETag returns the entity tag of a version.
func ETag(version uint64) string {
	var buf [22]byte
	return string(append(strconv.AppendUint(append(buf[:0], '"'), version, 10), '"'))
}

// SetInfo describes a block in a reply's header, but for its size, which
// depends on the range.
func SetInfo(h http.Header, info blockd.Info) {
	values := []string{ETag(info.Version), string(info.Tier)} // one allocation for both
	h[ETagHeader], h[tierHeader] = values[:1:1], values[1:]
	if info.Level != blockd.MemoryAndDisk {
		h.Set(levelHeader, info.Level.String())
	}
	if info.Nodes != nil {
		h.Set(nodesHeader, strings.Join(info.Nodes, ", "))
	}
	if !info.Expires.IsZero() {
		h.Set(expiresHeader, info.Expires.UTC().Format(time.RFC3339Nano))
	}
}
