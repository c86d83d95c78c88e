package backup_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/backup"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var must = blocktest.Must

const blocks = 30

func content(i, generation int) []byte { return blocktest.Data(uint64(2*i+generation), 2000+600*i) }

// generationsIn opens a copy of dir, and counts its blocks by the generation that they have.
func generationsIn(t *testing.T, dir string) (found [2]int) {
	t.Helper()
	looked := filepath.Join(t.TempDir(), "looked")
	must(t, os.CopyFS(looked, os.DirFS(dir)))
	store := blocktest.Open(t, looked, blockd.Options{Memory: 1 << 20, Disk: 8 << 20})
	defer store.Close()
	for i := range blocks {
		must(t, store.View(t.Context(), fmt.Sprint(i), func(got []byte) error {
			for generation := range found {
				if bytes.Equal(got, content(i, generation)) {
					found[generation]++
					return nil
				}
			}
			return errors.New("it has other bytes")
		}))
	}
	return found
}

func TestACommitCanBeCutOffAtAnyStep(t *testing.T) {
	store := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 1 << 20, Disk: 8 << 20, ExtraDirs: []string{t.TempDir()}})
	backUp := func(to string) error {
		_, err := store.Backup(t.Context(), to, blockd.BackupOptions{})
		return err
	}
	write := func(generation, step int) {
		for i := 0; i < blocks; i += step {
			must(t, store.Put(t.Context(), fmt.Sprint(i), content(i, generation), blockd.WithLevel(blockd.DiskOnly)))
		}
	}
	last := t.TempDir()
	write(0, 1)
	must(t, backUp(last))
	write(1, 2)
	for steps := 0; ; steps++ {
		to := filepath.Join(t.TempDir(), "to")
		must(t, os.CopyFS(to, os.DirFS(last)))
		backup.CutCommitAfter(t, steps)
		err := backUp(to)
		if err == nil && steps > 10 {
			return
		}
		blocktest.WantError(t, err, backup.ErrCutOff)
		generationsIn(t, to)
		must(t, backUp(to))
		if found := generationsIn(t, to); found != [2]int{blocks / 2, blocks / 2} {
			t.Fatalf("a backup after one cut at step %d has the generations %v", steps, found)
		}
	}
}

// Whatever arrives, the receiver writes only into its directory, and only a sound stream makes a store.
func FuzzReceive(f *testing.F) {
	store := blocktest.Open(f, f.TempDir(), blockd.Options{Memory: 1 << 20, Disk: 8 << 20})
	must(f, store.Put(f.Context(), "a", []byte("content")))
	var sound bytes.Buffer
	must(f, backend.Of(store).SendBackup(f.Context(), bytes.NewReader([]byte(`{"version":1}`)), &sound))
	must(f, store.Close())
	f.Add(sound.Bytes())
	for at := 0; at < sound.Len(); at += 101 {
		flipped := bytes.Clone(sound.Bytes())
		flipped[at] ^= 4
		f.Add(flipped)
		f.Add(sound.Bytes()[:at])
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		parent := t.TempDir()
		_, err := backup.Receive(t.Context(), parent+"/to", backup.Options{}, func(context.Context, []byte) (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(stream)), nil
		})
		if beside, _ := os.ReadDir(parent); len(beside) != 1 {
			t.Errorf("it has made %v", beside)
		}
		report, checkErr := blockd.Check(t.Context(), parent+"/to", blockd.Options{})
		if isStore := checkErr == nil && report.Blocks == 1 && len(report.Damage) == 0; isStore != (err == nil) || err != nil && bytes.Equal(stream, sound.Bytes()) {
			t.Errorf("it ended with %v, and has left %+v, %v", err, report, checkErr)
		}
	})
}
