package faultfs

import (
	"bytes"
	"path/filepath"

	"github.com/blockd/blockd/internal/vfs"
)

type dir struct {
	vfs.Dir
	fs     *FS
	path   string
	shadow *shadowDir // nil unless the filesystem is volatile
}

func (d *dir) call(op Op, name string, do func() error) error {
	return d.fs.call(op, filepath.Join(d.path, name), do, nil)
}

func (d *dir) List() (names []string, err error) {
	err = d.call(List, "", func() (err error) {
		names, err = d.Dir.List()
		return err
	})
	return names, err
}

func (d *dir) Create(name string) (vfs.File, error) { return d.open(Create, name, d.Dir.Create) }
func (d *dir) Open(name string) (vfs.File, error)   { return d.open(Open, name, d.Dir.Open) }

func (d *dir) open(op Op, name string, open func(string) (vfs.File, error)) (vfs.File, error) {
	f := &file{fs: d.fs, path: filepath.Join(d.path, name)}
	err := d.call(op, name, func() (err error) {
		if f.File, err = open(name); err != nil {
			return err
		}
		d.fs.mostOpen.Store(max(d.fs.mostOpen.Load(), d.fs.open.Add(1)))
		if d.shadow != nil {
			f.shadow = d.shadow.open(name, op == Create)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d *dir) Size(name string) (size int64, err error) {
	err = d.call(Size, name, func() (err error) {
		size, err = d.Dir.Size(name)
		return err
	})
	return size, err
}

func (d *dir) Remove(name string) error {
	return d.call(Remove, name, func() error { return d.moved(name, "", d.Dir.Remove(name)) })
}

func (d *dir) Rename(from, to string) error {
	return d.call(Rename, from, func() error { return d.moved(from, to, d.Dir.Rename(from, to)) })
}

func (d *dir) moved(from, to string, err error) error {
	if err == nil && d.shadow != nil {
		d.shadow.change(move{from, to, d.shadow.current[from]})
	}
	return err
}

func (d *dir) Sync() error {
	return d.call(SyncDir, "", func() error {
		if d.shadow != nil {
			d.shadow.settle(certain)
		}
		return nil
	})
}

func (d *dir) Space() (total, free int64, err error) {
	err = d.call(Space, "", func() (err error) {
		if d.fs.capacity == 0 {
			total, free, err = d.Dir.Space()
		} else {
			total, free = d.fs.capacity, d.fs.free(d.path)
		}
		return err
	})
	return total, free, err
}

type file struct {
	vfs.File
	fs     *FS
	path   string
	shadow *shadowFile // nil unless the filesystem is volatile
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.fs.call(Read, f.path, func() (err error) {
		n, err = f.File.ReadAt(p, off)
		return err
	}, nil)
	return n, err
}

func (f *file) WriteAt(off int64, parts ...[]byte) error {
	data := bytes.Join(parts, nil)
	return f.fs.call(Write, f.path, func() error { return f.write(off, data) }, func() {
		// The kernel gives up between pages.
		end := (off + f.fs.random.Int64N(int64(len(data))+1)) &^ 4095
		_ = f.write(off, data[:max(end-off, 0)])
	})
}

func (f *file) write(off int64, data []byte) error {
	err := f.fs.admit(f.path, off+int64(len(data)))
	if err == nil {
		err = f.File.WriteAt(off, data)
	}
	if err == nil && f.shadow != nil && len(data) > 0 {
		f.shadow.write(int(off), data)
	}
	return err
}

// Allocate leaves a hole, which is quicker and reads the same.
func (f *file) Allocate(_, to int64) error { return f.resize(Allocate, to) }
func (f *file) Truncate(size int64) error  { return f.resize(Truncate, size) }

func (f *file) resize(op Op, size int64) error {
	return f.fs.call(op, f.path, func() error {
		err := f.fs.admit(f.path, size)
		if err == nil {
			err = f.File.Truncate(size)
		}
		if err == nil && f.shadow != nil {
			f.shadow.resize(int(size))
		}
		return err
	}, nil)
}

func (f *file) Sync() error {
	if f.shadow == nil {
		return f.fs.call(Sync, f.path, func() error { return nil }, nil)
	}
	return f.fs.call(Sync, f.path, func() error {
		f.shadow.sync()
		return nil
	}, func() { f.shadow.forget(luck{f.fs.random, 0.5}) })
}

// SendBack does nothing: any unsynced byte may reach the device anyway.
func (f *file) SendBack(int64, int64) {}

// Uncache reveals what a failed sync has lost.
func (f *file) Uncache() {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if s := f.shadow; s != nil && !f.fs.halted && s.forgetful && len(s.writes) == 0 && len(s.sizes) == 0 {
		s.forgetful = false
		copy(s.current, s.durable)
		_ = f.File.WriteAt(0, s.current)
	}
}

func (f *file) Map(size int64) (m vfs.Mapping, err error) {
	err = f.fs.call(Map, f.path, func() (err error) {
		m, err = f.File.Map(size)
		return err
	}, nil)
	return m, err
}

func (f *file) Send(socket uintptr, off int64, n int) (sent int, err error) {
	err = f.fs.call(Send, f.path, func() (err error) {
		sent, err = f.File.Send(socket, off, n)
		return err
	}, nil)
	return sent, err
}

func (f *file) Close() error {
	f.fs.open.Add(-1)
	return f.File.Close()
}
