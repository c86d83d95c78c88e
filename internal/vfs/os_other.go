//go:build !linux

package vfs

import "golang.org/x/sys/unix"

type filesystem struct{}

func filesystemOf(*unix.Statfs_t) filesystem { return filesystem{} }

func (d *osDir) Footprint(size int64) int64 { return plainFootprint(size) }

func (f *osFile) allocate(from, to int64) error { return f.fill(from, to) }

func (f *osFile) Uncache() {}

// InMemory reports whether mapped bytes can be read without waiting for the disk.
func InMemory(Mapping) bool { return true }

// PageIn brings mapped bytes into memory.
func PageIn(Mapping, bool) {}
