package main

import (
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The bare loops of the suites read and cold. Blocks of one size lie in one mapped file, in
// the order of their numbers, and are checksummed at their first read. There is no index.
var (
	bareReader = bareEngine(unix.MADV_NORMAL, func([]byte) {})
	// bareScanner leaves it to the kernel to read ahead, in huge pages.
	bareScanner = bareEngine(unix.MADV_HUGEPAGE, func([]byte) {})
	// bareColdReader asks for all of a block, and for nothing else.
	bareColdReader = bareEngine(unix.MADV_RANDOM, func(block []byte) {
		for part := range slices.Chunk(block, 128*kib) {
			_ = unix.Madvise(part, unix.MADV_WILLNEED)
		}
		_ = unix.Madvise(block, unix.MADV_POPULATE_READ)
	})
)

var bareTable = crc32.MakeTable(crc32.Castagnoli)

type bareFile struct {
	*os.File
	mem   []byte
	sums  []atomic.Uint32 // by page; zero until the block that starts there is read
	fetch func(block []byte)
}

func bareEngine(advice int, fetch func(block []byte)) engine {
	return engine{"bare", func(o storeOptions) (store, error) {
		f, err := os.OpenFile(filepath.Join(o.Dir, "blocks"), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return nil, err
		}
		b := &bareFile{File: f, fetch: fetch}
		info, err := f.Stat()
		if err != nil || info.Size() == 0 {
			return b, err
		}
		b.sums = make([]atomic.Uint32, info.Size()/(4*kib))
		if b.mem, err = unix.Mmap(int(f.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED); err == nil {
			_ = unix.Madvise(b.mem, advice) // only makes it quicker
		}
		return b, err
	}}
}

func (b *bareFile) Put(_ string, data []byte) error {
	_, err := b.Write(data)
	return err
}

func (b *bareFile) View(id string, scratch []byte, f func([]byte) error) error {
	mixed, err := strconv.ParseUint(id, 16, 64)
	if err != nil {
		return err
	}
	at := int(unmix(mixed)) * len(scratch)
	block := b.mem[at:][:len(scratch)]
	b.fetch(block)
	if sum := &b.sums[at/(4*kib)]; sum.Load() == 0 {
		sum.Store(crc32.Checksum(block, bareTable) | 1)
	}
	return f(block)
}

func (b *bareFile) Close() error {
	if b.mem == nil {
		return b.File.Close()
	}
	return errors.Join(unix.Munmap(b.mem), b.File.Close())
}
