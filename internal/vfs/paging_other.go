//go:build !linux

package vfs

// InMemory reports whether mapped bytes can be read without waiting for the disk.
func InMemory(Mapping) bool { return true }

// Request starts reading mapped bytes.
func Request(Mapping) {}

// PageIn brings mapped bytes into memory.
func PageIn(Mapping) {}

// ReadAround says whether a fault in a mapping also reads the pages around it.
func ReadAround(Mapping, bool) {}

func (f *osFile) Preload(int64) {}

func (f *osFile) Uncache() {}
