package rangecache

import "context"

// A run is neighbouring pages that one caller has claimed, and has yet to load.
type run struct {
	span
	file   *File
	claims []*claim // one for each page
}

// claim takes the first pages of s, up to one that is stored or claimed. With replace, it takes
// the very first although it is stored. If that page is another's, it returns that claim.
func (f *File) claim(s span, replace bool) (r *run, other *claim) {
	r = &run{span: span{s.first, s.first}, file: f}
	for ; r.end < s.end; r.end++ {
		c, mine := f.cache.claims.take(f.ctx, f.id(r.end))
		if !mine && r.len() == 0 {
			return r, c
		}
		if !mine {
			break
		}
		// A page is put before its claim is released, so in this order none is fetched twice.
		if !replace && f.cache.has(f.ctx, c.id, f.pageLength(r.end)) {
			f.cache.claims.release(c)
			break
		}
		r.claims, replace = append(r.claims, c), false
	}
	return r, nil
}

// load fetches as many of the run's pages as buf holds, stores them and takes them off the run.
func (r *run) load(ctx context.Context, buf []byte) error {
	f := r.file
	if err := f.fetch(ctx, buf, r.first*pageSize); err != nil {
		return err
	}
	for kept := true; len(buf) > 0; r.releaseFirst() {
		page := buf[:min(len(buf), pageSize)]
		kept = kept && f.cache.put(ctx, r.claims[0].id, page)
		buf = buf[len(page):]
	}
	return nil
}

func (r *run) releaseFirst() {
	r.file.cache.claims.release(r.claims[0])
	r.claims = r.claims[1:]
	r.first++
}

// release gives up the pages that are left.
func (r *run) release() {
	for r.len() > 0 {
		r.releaseFirst()
	}
}
