package backend

// A Releaser is a Source that can be told what will not be read again soon.
type Releaser interface {
	// Release takes n bytes from offset off out of the process's resident size. It is advice.
	Release(off, n int64)
}

// Release is [Releaser.Release], if the source has that.
func (b *Block[Info]) Release(off, n int64) {
	if src, ok := b.state.Source.(Releaser); ok {
		src.Release(off, n)
	}
}
