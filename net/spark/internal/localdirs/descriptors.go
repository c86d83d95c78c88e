package localdirs

import (
	"github.com/blockd/blockd/internal/lockorder"
)

// descriptors is the cache of open data files. It holds one reference to each,
// and each reader another; the last to let go closes the file. That happens
// outside the lock, because closing a deleted file frees its blocks.
//
// The victim is chosen at random. Reducers go through the same maps again and
// again, and once there are more than fit, LRU would never hit.
type descriptors struct {
	limit int

	mu    lockorder.Mutex
	files map[string]*file
}

// get returns the file at p, to be released.
func (d *descriptors) get(p place) (*file, error) {
	d.mu.Lock()
	f := d.files[p.path]
	if f != nil {
		f.refs++
	}
	d.mu.Unlock()
	if f != nil {
		if f.version == p.current() {
			return f, nil
		}
		d.drop(p.path)
		d.release(f)
	}
	f, err := p.openFile()
	if err != nil {
		return nil, err
	}
	f.refs = 2 // the cache's and the caller's
	displaced := d.insert(f)
	d.release(displaced)
	return f, nil
}

func (d *descriptors) insert(f *file) (displaced *file) {
	d.mu.Lock()
	defer d.mu.Unlock()
	displaced = d.files[f.path]
	if displaced == nil && len(d.files) >= d.limit {
		for _, displaced = range d.files {
			delete(d.files, displaced.path)
			break
		}
	}
	d.files[f.path] = f
	return displaced
}

// release drops a reference to f, which may be nil.
func (d *descriptors) release(f *file) {
	if f == nil {
		return
	}
	d.mu.Lock()
	f.refs--
	last := f.refs == 0
	d.mu.Unlock()
	if last {
		closeFD(f.fd)
	}
}

func (d *descriptors) drop(path string) {
	d.mu.Lock()
	f := d.files[path]
	delete(d.files, path)
	d.mu.Unlock()
	d.release(f)
}

func (d *descriptors) dropAll() {
	d.mu.Lock()
	files := d.files
	d.files = map[string]*file{}
	d.mu.Unlock()
	for _, f := range files {
		d.release(f)
	}
}

func (d *descriptors) len() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.files)
}
