package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/shuffle"
)

const (
	maps       = 12
	partitions = 6
	// maxWord has room for the hex dumps in source files.
	maxWord = 1 << 20
)

type job struct {
	files []string
	words *shuffle.Shuffle
	out   *bufio.Writer
}

func listFiles(folder string) (files []string, err error) {
	err = filepath.WalkDir(folder+"/", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files = append(files, path)
		}
		return err
	})
	return files, err
}

// run reduces one partition after another. It leaves it to the shuffle to say
// which maps have to run: at first all, and later any whose output is lost.
func (j *job) run(ctx context.Context) error {
	for partition := range partitions {
		if err := j.finish(ctx, partition); err != nil {
			return err
		}
	}
	return j.out.Flush()
}

// finish reduces a partition, and runs the maps that it finds missing.
func (j *job) finish(ctx context.Context, partition int) error {
	for {
		err := j.reduce(ctx, partition)
		missing, ok := errors.AsType[*shuffle.MissingError](err)
		if !ok {
			return err
		}
		if err := j.runMaps(ctx, missing.Maps); err != nil {
			return err
		}
	}
}

// shareMaps runs maps that no process has finished, until there is none or, with
// stay, until the job is over. In place of a scheduler, each process picks at random.
func (j *job) shareMaps(ctx context.Context, tracker shuffle.Tracker, stay bool) error {
	for {
		_, err := tracker.Locate(ctx, 0, partitions)
		if missing, ok := errors.AsType[*shuffle.MissingError](err); ok {
			id := missing.Maps[rand.IntN(len(missing.Maps))]
			err = j.runMap(ctx, id)
			if err == nil {
				slog.Info("mapped", "map", id)
				continue
			}
		}
		if errors.Is(err, blockd.ErrClosed) {
			return nil // the job is over
		}
		if err != nil || !stay {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (j *job) runMaps(ctx context.Context, ids []int) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	for _, id := range ids {
		group.Go(func() error { return j.runMap(ctx, id) })
	}
	return group.Wait()
}

func (j *job) runMap(ctx context.Context, id int) error {
	w, err := j.words.NewWriter(id, shuffle.WriteOptions{Combine: add})
	if err != nil {
		return err
	}
	defer w.Close()
	for i := id; i < len(j.files); i += maps {
		if err := split(ctx, j.files[i], w); err != nil {
			return fmt.Errorf("%s: %w", j.files[i], err)
		}
	}
	err = w.Commit(ctx)
	if errors.Is(err, blockd.ErrExists) {
		return nil // another attempt has won
	}
	return err
}

var one = binary.AppendUvarint(nil, 1)

func split(ctx context.Context, path string, w *shuffle.Writer) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	words := bufio.NewScanner(f)
	words.Buffer(nil, maxWord)
	words.Split(scanWord)
	for words.Scan() {
		if err := w.Add(ctx, words.Bytes(), one); err != nil {
			return err
		}
	}
	return words.Err()
}

func scanWord(data []byte, atEOF bool) (advance int, word []byte, err error) {
	isLetter := func(r rune) bool { return 'a' <= r|0x20 && r|0x20 <= 'z' }
	start := bytes.IndexFunc(data, isLetter)
	if start < 0 {
		return len(data), nil, nil
	}
	if n := bytes.IndexFunc(data[start:], func(r rune) bool { return !isLetter(r) }); n >= 0 {
		return start + n, data[start : start+n], nil
	}
	if atEOF {
		return len(data), data[start:], nil
	}
	return start, nil, nil
}

// add is the combiner, on both sides of the shuffle.
func add(_, sum, value []byte) []byte {
	a, _ := binary.Uvarint(sum)
	b, _ := binary.Uvarint(value)
	return binary.AppendUvarint(sum[:0], a+b)
}

// reduce prints a partition's counts. A combining read has fetched every output
// before it yields, so one that fails for a missing map has printed nothing.
func (j *job) reduce(ctx context.Context, partition int) error {
	for rec, err := range j.words.Read(ctx, partition, partition+1, shuffle.ReadOptions{Combine: add}) {
		if err != nil {
			return err
		}
		count, _ := binary.Uvarint(rec.Value)
		if _, err := fmt.Fprintf(j.out, "%7d %s\n", count, rec.Key); err != nil {
			return err
		}
	}
	return nil
}
