// Package sparktest plays Spark's part for tests and benchmarks: it lays out
// files as an executor does, and is a client of a shuffle service. It shares no
// code with ours, and the benchmarks drive Spark's own service with it too.
package sparktest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
)

// Encode joins fields as Spark does. A byte or a bool takes one byte, an int
// four and an int64 eight. Strings and lists have their length in front, and a
// []byte is taken as it is.
func Encode(fields ...any) []byte { return appendFields(nil, fields...) }

func appendFields(b []byte, fields ...any) []byte {
	for _, field := range fields {
		switch v := field.(type) {
		case byte:
			b = append(b, v)
		case bool:
			b, _ = binary.Append(b, binary.BigEndian, v)
		case int:
			b = binary.BigEndian.AppendUint32(b, uint32(v))
		case int64:
			b = binary.BigEndian.AppendUint64(b, uint64(v))
		case []byte:
			b = append(b, v...)
		case string:
			b = append(appendFields(b, len(v)), v...)
		case []string:
			b = appendList(b, v)
		case []int64:
			b = appendList(b, v)
		case []int:
			b = appendList(b, v)
		case [][]int:
			b = appendList(b, v)
		default:
			panic("sparktest: a field's type has no encoding")
		}
	}
	return b
}

func appendList[T string | int | int64 | []int](b []byte, list []T) []byte {
	b = appendFields(b, len(list))
	for _, item := range list {
		b = appendFields(b, item)
	}
	return b
}

// Subdirs is the number of subdirectories of each directory.
const Subdirs = 64

// An Executor has files, and makes the messages that are about them.
type Executor struct {
	App, ID string
	Dirs    []string
}

// Path returns where the named file belongs.
func (e Executor) Path(name string) string {
	var hash int32
	for _, c := range name {
		hash = hash*31 + c
	}
	h := int(math.Abs(float64(hash))) % (1 << 31)
	return filepath.Join(e.Dirs[h%len(e.Dirs)], fmt.Sprintf("%02x", h/len(e.Dirs)%Subdirs), name)
}

// Write writes the named file, in place if it exists.
func (e Executor) Write(name string, content []byte) error {
	path := e.Path(name)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600))
}

// MapFile returns the name of one of a map task's files.
func MapFile(shuffle int, mapID int64, extension string) string {
	return fmt.Sprintf("shuffle_%d_%d_0.%s", shuffle, mapID, extension)
}

// WriteMap writes the data and the index of a map task, a block for each reducer.
func (e Executor) WriteMap(shuffle int, mapID int64, blocks ...[]byte) error {
	return errors.Join(
		e.Write(MapFile(shuffle, mapID, "data"), bytes.Join(blocks, nil)),
		e.Write(MapFile(shuffle, mapID, "index"), indexOf(blocks)))
}

func indexOf(blocks [][]byte) []byte {
	var end int64
	index := Encode(end)
	for _, block := range blocks {
		end += int64(len(block))
		index = appendFields(index, end)
	}
	return index
}

// Register returns a RegisterExecutor.
func (e Executor) Register() []byte {
	return Encode(byte(2), e.App, e.ID, e.Dirs, Subdirs, "org.apache.spark.shuffle.sort.SortShuffleManager")
}

// Fetch returns a FetchShuffleBlocks, with a list of reducers for each map.
func (e Executor) Fetch(shuffle int, maps []int64, reducers [][]int, batch bool) []byte {
	return Encode(byte(9), e.App, e.ID, shuffle, maps, reducers, batch)
}

// FetchReducer returns the FetchShuffleBlocks for one reducer's part of count
// maps, from first on.
func (e Executor) FetchReducer(shuffle int, first int64, count, reducer int) []byte {
	maps, reducers, one := make([]int64, count), make([][]int, count), []int{reducer}
	for i := range count {
		maps[i], reducers[i] = first+int64(i), one
	}
	return e.Fetch(shuffle, maps, reducers, false)
}

// Open returns an OpenBlocks.
func (e Executor) Open(blocks ...string) []byte { return Encode(byte(0), e.App, e.ID, blocks) }

// Remove returns a RemoveBlocks.
func (e Executor) Remove(files ...string) []byte { return Encode(byte(7), e.App, e.ID, files) }

// GetDirs returns a GetLocalDirsForExecutors, for e and others of its application.
func (e Executor) GetDirs(others ...string) []byte {
	return Encode(byte(10), e.App, append([]string{e.ID}, others...))
}

// Diagnose returns a DiagnoseCorruption.
func (e Executor) Diagnose(shuffle int, mapID int64, reducer int, checksum uint32, algorithm string) []byte {
	return Encode(byte(16), e.App, e.ID, shuffle, mapID, reducer, int64(checksum), algorithm)
}
