package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/shuffle"
)

const aggregateRows = 20_000_000

func init() {
	harness.Register(harness.Suite{
		Name: "aggregate", About: "sum 20 million rows by key in 64 MiB, CSV to CSV, beside DuckDB",
		Cases: []harness.Case{
			aggregateCase("5M-groups", 5_000_000, 2),
			aggregateCase("100K-groups", 100_000, 0),
			aggregateCase("100-groups", 100, 0),
		},
	})
}

// An aggregateJob is a file with a key and a value on each line, and what must come of it.
type aggregateJob struct {
	input string
	rows  int
	size  int64
	want  groupDigest
}

// A groupDigest stands for the lines of a result, in any order.
type groupDigest struct{ groups, hash uint64 }

func (d *groupDigest) add(key, sum uint64) {
	d.groups++
	d.hash += mix(mix(key) + sum)
}

func aggregateCase(name string, groups int, bound float64) harness.Case {
	return harness.Case{Name: name, Targets: []harness.Target{{Bound: bound}}, Setup: func(env *harness.Env) ([]harness.Contender, error) {
		dir, err := env.TempDir()
		if err != nil {
			return nil, err
		}
		job := &aggregateJob{input: filepath.Join(dir, "input.csv"), rows: env.Scaled(aggregateRows, 1000)}
		contenders := []harness.Contender{job.contender("blockd", aggregateWithBlockd), job.contender("duckdb", aggregateWithDuckDB)}
		return contenders, job.writeInput(env.Scaled(groups, 100))
	}}
}

// writeInput gives each row a random one of the groups, whose keys are random numbers of 40 bits.
func (j *aggregateJob) writeInput(groups int) error {
	f, err := os.Create(j.input)
	if err != nil {
		return err
	}
	keyOf := func(group uint64) uint64 { // Each step can be undone, so no two groups have one key.
		const mask = 1<<40 - 1
		key := (group + 1) * 0x9e3779b97f4a7c15 & mask
		return (key ^ key>>20) * 0xbf58476d1ce4e5b9 & mask
	}
	sums, w := make([]uint64, groups), bufio.NewWriterSize(f, mib)
	for i := range uint64(j.rows) {
		group, value := mix(2*i)%uint64(groups), 1+mix(2*i+1)%1000
		sums[group] += value
		j.size += writeRow(w, keyOf(group), value)
	}
	for group, sum := range sums {
		if sum > 0 {
			j.want.add(keyOf(uint64(group)), sum)
		}
	}
	return errors.Join(w.Flush(), f.Sync(), f.Close())
}

func (j *aggregateJob) contender(name string, aggregate fileSorter) harness.Contender {
	return harness.Contender{Name: name, Run: func(env *harness.Env) (harness.Sample, error) {
		dir, err := env.TempDir()
		if err != nil {
			return nil, err
		}
		output := filepath.Join(dir, "output.csv")
		sample, err := env.Measure(func() (harness.Work, error) {
			return harness.Work{Ops: int64(j.rows), Bytes: j.size}, aggregate(env.Ctx, j.input, output, dir)
		})
		if err != nil {
			return nil, err
		}
		var got groupDigest
		err = readRows(output, func(key, sum uint64) error {
			got.add(key, sum)
			return nil
		})
		if err == nil && got != j.want {
			err = fmt.Errorf("the result is %+v, and should be %+v", got, j.want)
		}
		return sample, err
	}}
}

// aggregateWithDuckDB does not ask for the groups in order, in which a sorter gives them anyway.
// DuckDB's usual buffers for CSV do not fit in this much memory.
func aggregateWithDuckDB(ctx context.Context, in, out, dir string) error {
	query := fmt.Sprintf(`
		SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;
		SET threads = 2; SET memory_limit = '%dMiB'; SET temp_directory = '%s'; SET preserve_insertion_order = false;
		COPY (SELECT key, sum(value)::BIGINT
		      FROM read_csv('%s', header = false, auto_detect = false, buffer_size = 1000000, max_line_size = 1000,
		                    columns = {'key': 'BIGINT', 'value': 'BIGINT'})
		      GROUP BY key) TO '%s' (HEADER false)`, sortMemory/mib, filepath.Join(dir, "spill"), in, out)
	cmd := exec.CommandContext(ctx, "duckdb", "-no-stdin", "-bail", "-init", os.DevNull, "-c", query)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("duckdb: %w: %s", err, output)
	}
	return nil
}

// aggregateWithBlockd is timed from Open to Close, as DuckDB is from start to exit.
func aggregateWithBlockd(ctx context.Context, in, out, dir string) (err error) {
	store, err := blockd.Open(filepath.Join(dir, "store"), blockd.Options{Memory: sortMemory})
	if err != nil {
		return err
	}
	number := binary.BigEndian
	sorter := shuffle.NewSorter(store, shuffle.SortOptions{Combine: func(_, sum, value []byte) []byte {
		number.PutUint64(sum, number.Uint64(sum)+number.Uint64(value))
		return sum
	}})
	defer func() { err = errors.Join(err, sorter.Close(), store.Close()) }()
	var row [16]byte
	err = readRows(in, func(key, value uint64) error {
		number.PutUint64(row[:8], key)
		number.PutUint64(row[8:], value)
		return sorter.Add(ctx, row[:8], row[8:])
	})
	if err != nil {
		return err
	}
	f, err := os.Create(out)
	if err != nil {
		return err
	}
	defer f.Close()
	w := bufio.NewWriterSize(f, sortBuffer)
	for rec, err := range sorter.Sorted(ctx) {
		if err != nil {
			return err
		}
		writeRow(w, number.Uint64(rec.Key), number.Uint64(rec.Value))
	}
	return w.Flush()
}

// writeRow leaves errors to Flush, and returns the length of the line.
func writeRow(w *bufio.Writer, key, value uint64) int64 {
	line := append(strconv.AppendUint(w.AvailableBuffer(), key, 10), ',')
	n, _ := w.Write(append(strconv.AppendUint(line, value, 10), '\n'))
	return int64(n)
}

// readRows reads a file of the lines that writeRow writes.
func readRows(path string, row func(key, value uint64) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	buf := make([]byte, sortBuffer)
	for held := 0; ; {
		n, err := f.Read(buf[held:])
		if errors.Is(err, io.EOF) && held == 0 {
			return nil
		}
		if err != nil {
			return err
		}
		end := bytes.LastIndexByte(buf[:held+n], '\n') + 1
		for at := 0; at < end; {
			key, comma := parseNumber(buf, at)
			value, newline := parseNumber(buf[:end], comma+1)
			if buf[comma] != ',' || buf[newline] != '\n' {
				return fmt.Errorf("%s: %.40q is not a row", path, buf[at:end])
			}
			if err := row(key, value); err != nil {
				return err
			}
			at = newline + 1
		}
		held = copy(buf, buf[end:held+n])
	}
}

// parseNumber reads the digits from an offset on, and returns where they end.
func parseNumber(text []byte, at int) (n uint64, end int) {
	for ; at < len(text) && text[at]-'0' < 10; at++ {
		n = 10*n + uint64(text[at]-'0')
	}
	return n, at
}
