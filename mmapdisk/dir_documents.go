package mmapdisk

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"

	"github.com/blockd/blockd/internal/watched"
)

// These small files lie beside the segments and the keyFiles. No block depends on them.
const (
	identityFile = "STORE"
	manifestFile = "CLOSED"
	epochFile    = "EPOCH"
)

var errBadDocument = errors.New("the file is damaged")

// A manifest gives the size of each sealed segment after a clean close, so that Open
// can tell a file that was lost from one that was never finished.
type manifest map[string]int64

// An epoch is the first version of the latest Open. It is a string of fixed
// width, so that its file can be overwritten in place on a full disk.
type epoch string

func epochAt(first uint64) epoch { return epoch(fmt.Sprintf("%020d", first)) }

// A document is a line with the format version and a checksum, and a line of JSON.
type document interface {
	identity | manifest | epoch | wrappedKey | deadList | heatMap
}

func encodeDocument[T document](v *T) []byte {
	body := append(must(json.Marshal(v)), '\n')
	return append(documentHeader(formatVersion, body), body...)
}

func documentHeader(version uint32, body []byte) []byte {
	start := fmt.Appendf(nil, "blockd %d ", version)
	return fmt.Appendf(start, "%08x\n", checksum(checksum(0, start), body))
}

func decodeDocument[T document](b []byte, v *T) error {
	_, body, _ := bytes.Cut(b, []byte("\n"))
	var version uint32
	_, err := fmt.Sscanf(string(b[:min(len(b), 20)]), "blockd %d", &version)
	if err != nil || !bytes.HasPrefix(b, documentHeader(version, body)) {
		return errBadDocument
	}
	if version != formatVersion {
		return unknownFormat(version)
	}
	if err := json.Unmarshal(body, v); err != nil {
		return errBadDocument
	}
	return nil
}

func missingOrDamaged(err error) bool {
	return errors.Is(err, errMissing) || errors.Is(err, errBadDocument)
}

func readDocument[T document](ctx context.Context, dir *dir, name string, v *T) error {
	f, err := dir.fs.Open(ctx, name)
	if err != nil {
		return err
	}
	defer f.Close()
	b, err := io.ReadAll(io.NewSectionReader(f.Reader(ctx), 0, math.MaxInt32))
	if err != nil {
		return err
	}
	if err := decodeDocument(b, v); err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(dir.path, name), err)
	}
	return nil
}

// writeDocument replaces a file atomically. The caller syncs the directory.
func writeDocument[T document](ctx context.Context, dir *dir, name string, v *T) error {
	f, err := dir.fs.Create(ctx, name+".new")
	if err != nil {
		return err
	}
	defer f.Close()
	if err := overwrite(ctx, f, encodeDocument(v)); err != nil {
		return errors.Join(err, dir.fs.Remove(ctx, name+".new"))
	}
	return dir.fs.Rename(ctx, name+".new", name)
}

// overwrite writes b at the start of a file, and syncs it.
func overwrite(ctx context.Context, f *watched.File, b []byte) error {
	if err := f.WriteAt(ctx, 0, b); err != nil {
		return err
	}
	return f.Sync(ctx)
}

// readEpoch returns zero if the file is missing or damaged.
func readEpoch(ctx context.Context, dir *dir) (first uint64, err error) {
	var e epoch
	err = readDocument(ctx, dir, epochFile, &e)
	if missingOrDamaged(err) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	_, _ = fmt.Sscanf(string(e), "%d", &first)
	return first, nil
}

func writeEpoch(ctx context.Context, dir *dir, first uint64) error {
	e := epochAt(first)
	b := encodeDocument(&e)
	size, err := dir.fs.Size(ctx, epochFile)
	if err != nil || size != int64(len(b)) {
		return writeDocument(ctx, dir, epochFile, &e)
	}
	f, err := dir.fs.Open(ctx, epochFile)
	if err != nil {
		return err
	}
	defer f.Close()
	return overwrite(ctx, f, b)
}
