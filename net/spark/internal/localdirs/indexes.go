package localdirs

import (
	"time"

	"github.com/blockd/blockd/net/spark/internal/indexcache"
)

// settleTime is the age from which an index is cached. Change times advance by
// ticks of up to 10 ms, so a younger file could change and keep its version.
const settleTime = 50 * time.Millisecond

// bounds returns the offsets number from and to of the index at p.
func (f *Files) bounds(p place, from, to int64) (start, end int64, err error) {
	if start, end, cached := f.indexes.Bounds(indexAt(p.path, p.current()), from, to); cached {
		return start, end, nil
	}
	file, err := p.openFile()
	if err != nil {
		return 0, 0, err
	}
	defer closeFD(file.fd)
	index := indexAt(p.path, file.version)
	if !index.Has(from, to) {
		return 0, 0, refusef("%s has %d reducers, and not %d up to %d", p.path, max(index.Size/8-1, 0), from, to)
	}
	settled := time.Since(time.Unix(0, file.version.changed)) >= settleTime
	return f.indexes.Load(index, from, to, settled, file.readAt)
}

func indexAt(path string, v version) indexcache.Index {
	return indexcache.Index{Name: path, Version: [3]int64{int64(v.device), int64(v.inode), v.changed}, Size: v.size}
}
