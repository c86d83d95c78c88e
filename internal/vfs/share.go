package vfs

import "os"

// A Sharer is a [Dir] whose files are real ones, which another process can be given.
type Sharer interface {
	// Share opens a file for reading alone.
	Share(name string) (*os.File, error)
}

func (d *osDir) Share(name string) (*os.File, error) { return os.Open(d.path(name)) }
