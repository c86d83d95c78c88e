package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/shuffle"
)

const (
	sortLine   = 100 // bytes, with the newline
	sortLines  = 5_000_000
	sortMemory = 64 * mib
	sortBuffer = 256 * kib
	// outputBuffer is small, as GNU sort's is. Large writes take large pages, which a virtual
	// machine may have given back to its host, and then cost up to four times as much.
	outputBuffer = 16 * kib
)

func init() {
	harness.Register(harness.Suite{
		Name: "sort", About: "sort 500 MB of 100-byte lines in 64 MiB, file to file, beside GNU sort",
		Cases: []harness.Case{
			sortCase("random", spell, nil),
			sortedCase(),
			sortCase("duplicates", func(line []byte, i int) { spell(line, scatter(i, 1000)) }, nil),
			sortCase("common-prefix", func(line []byte, i int) {
				spell(line[:80], 0)
				spell(line[80:], i)
			}, nil),
		},
	})
}

// spell fills text with random printable characters that depend only on seed.
func spell(text []byte, seed int) {
	var word uint64
	for i := range text {
		if i%8 == 0 {
			word = mix(uint64(seed+1)<<4 | uint64(i/8))
		}
		text[i] = ' ' + byte((word&0xff)*95>>8)
		word >>= 8
	}
}

// A fileSorter sorts the lines of one file into another, with dir for its runs.
type fileSorter func(ctx context.Context, in, out, dir string) error

// sortedCase is input in order, which needs no more than the bare loop does.
func sortedCase() harness.Case {
	c := sortCase("sorted", func(line []byte, i int) {
		spell(line, i)
		_ = fmt.Appendf(line[:0], "%010d", i)
	}, sortBare)
	c.Targets = append(c.Targets, harness.Target{Against: "bare"})
	return c
}

// sortCase takes the bare loop for its input, or nil if there is none.
func sortCase(name string, makeLine func(line []byte, i int), bare fileSorter) harness.Case {
	return harness.Case{Name: name, Targets: []harness.Target{{Bound: 3}}, Setup: func(env *harness.Env) ([]harness.Contender, error) {
		dir, err := env.TempDir()
		if err != nil {
			return nil, err
		}
		job := &sortJob{input: filepath.Join(dir, "input"), lines: env.Scaled(sortLines, 1000)}
		contenders := []harness.Contender{job.contender("blockd", sortWithBlockd), job.contender("gnu-sort", sortWithGNU)}
		if bare != nil {
			limit := job.contender("bare", bare)
			limit.Reference = true
			contenders = append(contenders, limit)
		}
		return contenders, job.writeInput(makeLine)
	}}
}

// A sortJob is one input, and the output that every run must agree on.
type sortJob struct {
	input  string
	lines  int
	digest string // of the first run's output
}

func (j *sortJob) writeInput(makeLine func(line []byte, i int)) error {
	f, err := os.Create(j.input)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, mib)
	line := bytes.Repeat([]byte{'\n'}, sortLine)
	for i := range j.lines {
		makeLine(line[:sortLine-1], i)
		_, _ = w.Write(line) // Flush reports errors
	}
	return errors.Join(w.Flush(), f.Sync(), f.Close())
}

func (j *sortJob) contender(name string, sort fileSorter) harness.Contender {
	return harness.Contender{Name: name, Run: func(env *harness.Env) (harness.Sample, error) {
		dir, err := env.TempDir()
		if err != nil {
			return nil, err
		}
		output := filepath.Join(dir, "output")
		sample, err := env.Measure(func() (harness.Work, error) {
			return harness.Work{Ops: int64(j.lines), Bytes: int64(j.lines) * sortLine}, sort(env.Ctx, j.input, output, dir)
		})
		if err != nil {
			return nil, err
		}
		return sample, j.compare(output)
	}}
}

func (j *sortJob) compare(output string) error {
	f, err := os.Open(output)
	if err != nil {
		return err
	}
	defer f.Close()
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, f)
	if err != nil {
		return err
	}
	digest := fmt.Sprintf("%d bytes with CRC %08x", size, sum.Sum32())
	if j.digest == "" {
		j.digest = digest
	} else if digest != j.digest {
		return fmt.Errorf("the output has %s, but an earlier run's had %s", digest, j.digest)
	}
	return nil
}

func sortWithGNU(ctx context.Context, in, out, dir string) error {
	cmd := exec.CommandContext(ctx, "sort", "-S", fmt.Sprint(sortMemory/mib, "M"), "--parallel=2", "-T", dir, "-o", out, in)
	cmd.Env, cmd.Stderr = append(os.Environ(), "LC_ALL=C"), os.Stderr
	return cmd.Run()
}

// sortWithBlockd is timed from Open to Close, as GNU sort is from start to exit.
func sortWithBlockd(ctx context.Context, in, out, dir string) (err error) {
	store, err := blockd.Open(filepath.Join(dir, "store"), blockd.Options{Memory: sortMemory})
	if err != nil {
		return err
	}
	sorter := shuffle.NewSorter(store, shuffle.SortOptions{})
	defer func() { err = errors.Join(err, sorter.Close(), store.Close()) }()
	if err := addLines(ctx, sorter, in); err != nil {
		return err
	}
	f, err := os.Create(out)
	if err != nil {
		return err
	}
	defer f.Close()
	w := bufio.NewWriterSize(f, outputBuffer)
	for rec, err := range sorter.Sorted(ctx) {
		if err != nil {
			return err
		}
		_, _ = w.Write(rec.Key) // Flush reports errors
		_ = w.WriteByte('\n')
	}
	return w.Flush()
}

func addLines(ctx context.Context, sorter *shuffle.Sorter, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Buffer(make([]byte, sortBuffer), 0)
	for lines.Scan() {
		if err := sorter.Add(ctx, lines.Bytes(), nil); err != nil {
			return err
		}
	}
	return lines.Err()
}
