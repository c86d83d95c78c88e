package rangecache

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
)

const (
	// pageSize weighs what a small miss fetches against what each page costs: a look-up in
	// every read that touches it, and about 100 bytes of the index.
	pageSize = 256 << 10

	// hashSize is so large that whoever chooses names cannot make two collide.
	hashSize = 24
	// maxSuffix is the most that an id adds to the prefix: the hash, a slash and a page's number.
	maxSuffix = hashSize/3*4 + 1 + 12
)

// stem returns what the ids of a file's pages begin with. Stored pages are found by it,
// so it must never change.
func stem(prefix, name, version string, size int64) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %s%s", pageSize, size, len(name), name, version))
	return prefix + base64.RawURLEncoding.EncodeToString(sum[:hashSize]) + "/"
}

// longestID returns an id that no page has, and that none is longer than.
func longestID(prefix string) string { return prefix + strings.Repeat("-", maxSuffix) }

// id returns the id of a page's block.
func (f *File) id(page int64) string {
	var digits [16]byte
	return f.stem + string(strconv.AppendInt(digits[:0], page, 16))
}

// A span is the pages from first up to, but not including, end.
type span struct{ first, end int64 }

// covering returns the pages that hold n bytes from offset off. n is positive.
func covering(off, n int64) span { return span{off / pageSize, (off+n-1)/pageSize + 1} }

func (s span) len() int64 { return s.end - s.first }

// limit returns the first pages of s: as many as fit in n bytes, and at least one.
func (s span) limit(n int64) span { return span{s.first, s.first + min(s.len(), max(n/pageSize, 1))} }

// length returns the number of bytes in some pages. A file's last page may be short.
func (f *File) length(s span) int64 { return min(s.len()*pageSize, f.size-s.first*pageSize) }

func (f *File) pageLength(page int64) int64 { return f.length(span{page, page + 1}) }
