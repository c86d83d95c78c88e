package main

import (
	"context"
	"errors"
	"hash/crc32"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"
)

// sortBare is the machine's limit for input that is in order: it is spilled
// with checksums, read back and written out, half of it by each core. It never
// looks at a line. Like a sorter, it writes no output until it has all input.
func sortBare(_ context.Context, in, out, dir string) error {
	input, err := os.Open(in)
	if err != nil {
		return err
	}
	defer input.Close()
	info, err := input.Stat()
	if err != nil {
		return err
	}
	output, err := os.Create(out)
	if err != nil {
		return err
	}
	defer output.Close()
	halves := []*bareRun{{to: info.Size() / 2}, {from: info.Size() / 2, to: info.Size()}}
	var spilling, copying errgroup.Group
	for _, r := range halves {
		if r.file, err = os.CreateTemp(dir, "run"); err != nil {
			return err
		}
		defer r.file.Close()
		spilling.Go(func() error { return r.spill(input) })
	}
	if err := spilling.Wait(); err != nil {
		return err
	}
	for _, r := range halves {
		copying.Go(func() error { return errors.Join(r.copyTo(output), os.Remove(r.file.Name())) })
	}
	return copying.Wait()
}

// A bareRun is a file that holds one range of the input.
type bareRun struct {
	from, to int64
	file     *os.File
	sums     []uint32 // of each piece
}

var sortChecksum = crc32.MakeTable(crc32.Castagnoli)

func (r *bareRun) spill(input *os.File) error {
	buf := make([]byte, sortBuffer)
	for at := r.from; at < r.to; at += sortBuffer {
		piece := buf[:min(sortBuffer, r.to-at)]
		if _, err := input.ReadAt(piece, at); err != nil {
			return err
		}
		r.sums = append(r.sums, crc32.Checksum(piece, sortChecksum))
		if _, err := r.file.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (r *bareRun) copyTo(output *os.File) error {
	buf := make([]byte, sortBuffer)
	for i, sum := range r.sums {
		at := r.from + int64(i)*sortBuffer
		piece := buf[:min(sortBuffer, r.to-at)]
		if _, err := r.file.ReadAt(piece, at-r.from); err != nil {
			return err
		}
		if crc32.Checksum(piece, sortChecksum) != sum {
			return errors.New("a run is damaged")
		}
		for part := range slices.Chunk(piece, outputBuffer) {
			if _, err := output.WriteAt(part, at); err != nil {
				return err
			}
			at += int64(len(part))
		}
	}
	return nil
}
