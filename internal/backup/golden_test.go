package backup_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/backup"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// For each version N, testdata/N-exchange has the streams of a first backup and of a repeat,
// and the request for the repeat. testdata/N-copy is the directory between the two.
var goldenVersion = flag.Int("write-golden", 0, "add golden files for this new `version` of backups")

var goldenOptions = blockd.Options{Memory: 1 << 20, Disk: 8 << 20, Key: []byte("0123456789abcdef0123456789abcdef")}

const (
	atFirst  = "doomed=2 expiring=3 sealed=1"
	atRepeat = "added=4 expiring=3 sealed=1"
)

func writeGolden(t *testing.T, golden string) {
	must(t, os.MkdirAll("testdata", 0o700))
	must(t, os.Mkdir(golden+"-exchange", 0o700)) // what has been released is never written again
	must(t, os.Mkdir(golden+"-copy", 0o700))
	dir, to := t.TempDir(), t.TempDir()
	store := blocktest.Open(t, dir, goldenOptions)
	backUp := func(name string) (request []byte) {
		_, err := backup.Receive(t.Context(), to, backup.Options{}, func(ctx context.Context, asked []byte) (io.ReadCloser, error) {
			var stream bytes.Buffer
			request = bytes.Replace(asked, []byte(to), []byte("/backup"), 1)
			must(t, backend.Of(store).SendBackup(ctx, bytes.NewReader(request), &stream))
			return io.NopCloser(&stream), os.WriteFile(golden+"-exchange/"+name, stream.Bytes(), 0o600)
		})
		must(t, err)
		return request
	}
	must(t, store.Put(t.Context(), "sealed", []byte("1")))
	must(t, store.Put(t.Context(), "doomed", []byte("2")))
	must(t, store.Close())
	store = blocktest.Open(t, dir, goldenOptions)
	must(t, store.Put(t.Context(), "expiring", []byte("3"), blockd.WithTTL(100*365*24*time.Hour)))
	backUp("first.stream")
	blocktest.Snapshot(t, golden+"-copy", to)
	must(t, store.Delete(t.Context(), "doomed"))
	must(t, store.Put(t.Context(), "added", []byte("4")))
	must(t, os.WriteFile(golden+"-exchange/repeat.request", backUp("repeat.stream"), 0o600))
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func copyOf(t *testing.T, dir string) string {
	to := t.TempDir()
	blocktest.Snapshot(t, to, dir)
	return to
}

// replay has a directory receive a stream, and returns what it has asked for.
func replay(t *testing.T, to string, stream []byte) (request []byte, err error) {
	_, err = backup.Receive(t.Context(), to, backup.Options{}, func(_ context.Context, asked []byte) (io.ReadCloser, error) {
		request = asked
		return io.NopCloser(bytes.NewReader(stream)), nil
	})
	return request, err
}

func wantBlocks(t *testing.T, dir, want string) {
	t.Helper()
	if report, err := blockd.Check(t.Context(), dir, goldenOptions); err != nil || len(report.Damage) > 0 {
		t.Fatalf("%+v, %v", report, err)
	}
	store := blocktest.Open(t, copyOf(t, dir), goldenOptions)
	var got []string
	for info, err := range store.List(t.Context(), "") {
		must(t, err)
		must(t, store.View(t.Context(), info.ID, func(b []byte) error {
			got = append(got, info.ID+"="+string(b))
			return nil
		}))
		if (info.ID == "expiring") != (info.Expires.Year() >= 2126) {
			t.Errorf("%s expires at %v", info.ID, info.Expires)
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the copy has %q, want %q", got, want)
	}
}

// holdingsIn leaves out the greeting, which names the directory.
func holdingsIn(request []byte) []string {
	return slices.Sorted(slices.Values(strings.Fields(string(request))[1:]))
}

func TestEveryVersionOfABackupIsRead(t *testing.T) {
	if *goldenVersion != 0 {
		writeGolden(t, fmt.Sprint("testdata/", *goldenVersion))
	}
	exchanges, _ := filepath.Glob("testdata/*-exchange")
	if len(exchanges) == 0 {
		t.Fatal("there are no golden files")
	}
	for _, exchange := range exchanges {
		copied, request := strings.TrimSuffix(exchange, "exchange")+"copy", read(t, exchange+"/repeat.request")
		t.Run(filepath.Base(copied), func(t *testing.T) {
			to := copyOf(t, copied)
			wantBlocks(t, to, atFirst)
			asked, err := replay(t, to, read(t, exchange+"/repeat.stream"))
			if err != nil || !slices.Equal(holdingsIn(asked), holdingsIn(request)) {
				t.Fatalf("the copy has asked for %s, %v", asked, err)
			}
			wantBlocks(t, to, atRepeat)
		})
		t.Run(filepath.Base(exchange), func(t *testing.T) {
			to := t.TempDir()
			_, err := replay(t, to, read(t, exchange+"/first.stream"))
			must(t, err)
			wantBlocks(t, to, atFirst)

			// Opened, the copy stands in for the store: its files begin with what the request holds.
			var answer bytes.Buffer
			must(t, backend.Of(blocktest.Open(t, to, goldenOptions)).SendBackup(t.Context(), bytes.NewReader(request), &answer))
			if kept := bytes.Count(answer.Bytes(), []byte(`"kept":`)); kept == 0 || kept != len(holdingsIn(request)) {
				t.Errorf("%d of the holdings %q are kept", kept, holdingsIn(request))
			}
		})
	}
}

func TestALaterVersionIsRefusedAndChangesNothing(t *testing.T) {
	const later = `{"version":99,"store":"some"}`
	to := copyOf(t, "testdata/1-copy")
	frame := binary.LittleEndian.AppendUint32([]byte("O"), uint32(len(later)))
	frame = binary.LittleEndian.AppendUint32(frame, crc32.Checksum([]byte(later), crc32.MakeTable(crc32.Castagnoli)))
	if _, err := replay(t, to, append(frame, later...)); err == nil || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("a later stream: %v", err)
	}
	must(t, os.WriteFile(to+"/BACKUP", []byte(later), 0o600))
	if _, err := replay(t, to, read(t, "testdata/1-exchange/repeat.stream")); err == nil || !strings.Contains(err.Error(), "later release") {
		t.Errorf("a later label: %v", err)
	}
	wantBlocks(t, to, atFirst)
	store := blocktest.Open(t, to, goldenOptions)
	blocktest.WantError(t, backend.Of(store).SendBackup(t.Context(), strings.NewReader(later), io.Discard), backup.ErrBadRequest)
}
