package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
)

// ownFile is a size at which a block gets a file to itself.
const ownFile = 3<<20 + 5

var diskOnly = blockd.WithLevel(blockd.DiskOnly)

func onSocket(t *testing.T, store blockd.Options, options client.Options) (*servertest.Server, *client.Client) {
	s := servertest.Start(t, servertest.Config{Unix: true, Store: store})
	return s, dial(t, "unix://"+s.Socket, options)
}

// inPlace reports whether b lies in a read-only mapping of a segment.
func inPlace(t *testing.T, b []byte) bool {
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	at := uintptr(unsafe.Pointer(&b[0]))
	for line := range strings.Lines(string(maps)) {
		var from, to uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &from, &to); err == nil && from <= at && at < to {
			return strings.Contains(line, " r--s ") && strings.Contains(line, ".seg")
		}
	}
	return false
}

// wantView views the block "a".
func wantView(t *testing.T, c *client.Client, want []byte, mapped bool) {
	t.Helper()
	must(t, c.View(t.Context(), "a", func(b []byte) error {
		if got := inPlace(t, b); got != mapped || !bytes.Equal(b, want) {
			return fmt.Errorf("the bytes are wrong, or in place is %v", got)
		}
		return nil
	}))
}

// holdings counts this process's mappings of the files in dir, and its read-only descriptors of them.
func holdings(t *testing.T, dir string) (n int) {
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	links, err := filepath.Glob("/proc/self/fd/*")
	must(t, err)
	for _, link := range links {
		target, _ := os.Readlink(link) // it may have been closed
		if info, err := os.Lstat(link); err == nil && info.Mode()&0o200 == 0 && strings.HasPrefix(target, dir+"/") {
			n++
		}
	}
	return n + strings.Count(string(maps), dir+"/")
}

func TestOnlyAPlainBlockWithItsOwnFileIsReadInPlace(t *testing.T) {
	large, key := bytes.Repeat(blocktest.Data(1, 1000), ownFile/1000), blocktest.Data(1, blockd.KeySize)
	for name, c := range map[string]struct {
		store  blockd.Options
		level  blockd.Level
		data   []byte
		mapped bool
	}{
		"unsaved":             {data: large, mapped: true},
		"on disk":             {level: blockd.DiskOnly, data: large, mapped: true},
		"memory only":         {level: blockd.MemoryOnly, data: large},
		"sharing a file":      {level: blockd.DiskOnly, data: large[:1<<20]},
		"to share a file":     {data: large[:1<<20]},
		"compressed":          {store: blockd.Options{Compression: blockd.CompressionS2}, level: blockd.DiskOnly, data: large},
		"yet to be encrypted": {store: blockd.Options{Key: key}, data: large},
		"encrypted":           {store: blockd.Options{Key: key}, level: blockd.DiskOnly, data: large},
	} {
		t.Run(name, func(t *testing.T) {
			s, reader := onSocket(t, c.store, client.Options{})
			must(t, reader.Put(t.Context(), "a", c.data, blockd.WithLevel(c.level)))
			unsaved := s.Store.Stats().Unsaved
			for range 6 { // some come as a lone caller's
				wantView(t, reader, c.data, c.mapped)
			}
			if now := s.Store.Stats().Unsaved; !c.mapped && now != unsaved {
				t.Errorf("a block that was copied was written too: %d bytes were unsaved, and now %d", unsaved, now)
			}
			wantView(t, dial(t, s.URL, client.Options{}), c.data, false)
		})
	}
}

func TestAViewInPlaceHasNoLimitAndRespectsExpiry(t *testing.T) {
	_, c := onSocket(t, blockd.Options{}, client.Options{MaxView: 100})
	data := blocktest.Data(1, ownFile)
	must(t, errors.Join(c.Put(t.Context(), "a", data), c.Put(t.Context(), "brief", data, diskOnly, blockd.WithTTL(time.Millisecond))))
	wantView(t, c, data, true)
	time.Sleep(2 * time.Millisecond)
	wantErr(t, c.View(t.Context(), "brief", ignore), blockd.ErrNotFound)
}

// A copy is no way out here, since MaxView does not allow one.
func TestAViewInPlaceIsNotFailedByAPutThatOvertakesIt(t *testing.T) {
	s, c := onSocket(t, blockd.Options{}, client.Options{MaxView: 100})
	versions := [][]byte{blocktest.Data(1, ownFile), blocktest.Data(2, ownFile)}
	must(t, s.Store.Put(t.Context(), "a", versions[0]))
	var views atomic.Int64
	blocktest.InParallel(t, 3, func(worker int) (err error) {
		defer views.Store(math.MaxInt32) // which ends the others
		for i := 0; err == nil && views.Load() < 100; i++ {
			if worker == 0 {
				err = s.Store.Put(t.Context(), "a", versions[i%2])
				continue
			}
			views.Add(1)
			err = c.View(t.Context(), "a", func(b []byte) error {
				if bytes.Equal(b, versions[0]) {
					return nil
				}
				return equals(versions[1])(b)
			})
		}
		return err
	})
}

func TestAReadInPlaceIsAUseAndItsMappingOutlivesEviction(t *testing.T) {
	s, c := onSocket(t, blockd.Options{Memory: 16 << 20, Disk: 48 << 20, EvictWhenFull: true}, client.Options{})
	hot, cold := blocktest.Data(1, ownFile), blocktest.Data(2, ownFile)
	must(t, errors.Join(c.Put(t.Context(), "a", hot), c.Put(t.Context(), "cold", cold)))
	held, err := c.Get(t.Context(), "cold")
	must(t, err)
	defer held.Close()
	slice, err := held.Slice(0, ownFile)
	must(t, err)

	other := blocktest.Data(3, ownFile)
	for i := range 80 {
		must(t, s.Store.Put(t.Context(), fmt.Sprint(i), other))
		wantView(t, c, hot, true)
	}
	_, err = c.Stat(t.Context(), "cold")
	if wantErr(t, err, blockd.ErrNotFound); !inPlace(t, slice) || !bytes.Equal(slice, cold) {
		t.Error("the reader has a copy, or other bytes")
	}
}

func TestAMappingOutlivesItsBlockAndItsDaemon(t *testing.T) {
	s, c := onSocket(t, blockd.Options{}, client.Options{})
	data := blocktest.Data(1, ownFile)
	must(t, c.Put(t.Context(), "a", data))
	block, err := c.Get(t.Context(), "a")
	must(t, err)
	slice, err := block.Slice(1, ownFile-1)
	must(t, err)
	file, _ := blocktest.Locate(t, s.Dir, data, 0)

	must(t, errors.Join(c.Put(t.Context(), "a", blocktest.Data(2, ownFile)), c.Sync(t.Context())))
	blocktest.Eventually(t, "the reader holds up no removal", func() bool {
		_, err := os.Stat(file)
		return err != nil
	})
	must(t, errors.Join(s.Stop(), s.Store.Close()))
	restarted := blocktest.Open(t, s.Dir, blockd.Options{})
	must(t, errors.Join(restarted.Put(t.Context(), "a", blocktest.Data(3, ownFile), diskOnly), restarted.Close()))
	got, err := io.ReadAll(block)
	must(t, errors.Join(err, c.Close()))
	if !inPlace(t, slice) || !bytes.Equal(slice, data[1:]) || !bytes.Equal(got, data) {
		t.Error("the reader has a copy, or other bytes")
	}
	_, err = block.Slice(0, 1)
	wantErr(t, err, blockd.ErrClosed)
	if must(t, block.Close()); holdings(t, s.Dir) != 0 {
		t.Error("the file is still held")
	}
}

func TestWhoFindsDamageInABlockThatIsReadInPlace(t *testing.T) {
	s, c := onSocket(t, blockd.Options{}, client.Options{})
	early, late := blocktest.Data(1, ownFile), blocktest.Data(2, ownFile)
	must(t, errors.Join(c.Put(t.Context(), "early", early, diskOnly), c.Put(t.Context(), "late", late, diskOnly)))
	blocktest.Flip(t, s.Dir, early, ownFile/2)
	wantErr(t, c.View(t.Context(), "early", ignore), blockd.ErrCorrupt)
	wantErr(t, c.View(t.Context(), "early", ignore), blockd.ErrNotFound)

	must(t, c.View(t.Context(), "late", ignore))
	careful, err := c.Get(t.Context(), "late", blockd.Verify())
	must(t, err)
	defer careful.Close()
	blocktest.Flip(t, s.Dir, late, ownFile-40)
	_, err = careful.ReadAt(make([]byte, 1<<20), 0)
	must(t, err)
	_, err = careful.ReadAt(make([]byte, 1), ownFile-40)
	wantErr(t, err, blockd.ErrCorrupt)
	wantErr(t, c.View(t.Context(), "late", ignore, blockd.Verify()), blockd.ErrCorrupt)
}

func TestABlockInMemoryIsCopiedIfItsFileIsDamaged(t *testing.T) {
	s, c := onSocket(t, blockd.Options{}, client.Options{})
	data := blocktest.Data(1, ownFile)
	must(t, errors.Join(c.Put(t.Context(), "a", data), c.Sync(t.Context())))
	blocktest.Flip(t, s.Dir, data, ownFile/2)
	wantView(t, c, data, false)
	wantView(t, c, data, true) // it has been written again
}

func TestAFileThatIsCutShortFailsItsReadersAndKillsNone(t *testing.T) {
	s, c := onSocket(t, blockd.Options{}, client.Options{})
	data := blocktest.Data(1, ownFile)
	must(t, c.Put(t.Context(), "a", data, diskOnly))
	must(t, s.Store.Close()) // or sealing could extend the file again
	file, _ := blocktest.Locate(t, s.Dir, data, 0)
	s = servertest.Start(t, servertest.Config{Unix: true, Open: blocktest.Open(t, s.Dir, blockd.Options{})})
	c = dial(t, "unix://"+s.Socket, client.Options{})
	block, err := c.Get(t.Context(), "a")
	must(t, err)
	defer block.Close()

	wantErr(t, c.View(t.Context(), "a", func(b []byte) error {
		must(t, os.Truncate(file, 1<<20))
		return fmt.Errorf("the lost bytes could be compared: %v", bytes.Equal(b, data))
	}), blockd.ErrCorrupt)
	_, err = block.WriteTo(io.Discard)
	wantErr(t, err, blockd.ErrCorrupt)
	if err := c.View(t.Context(), "a", ignore); !errors.Is(err, blockd.ErrCorrupt) && !errors.Is(err, blockd.ErrNotFound) {
		t.Errorf("a later read: %v", err)
	}
}

func TestConcurrentReadersInPlaceGetTheirOwnFilesAndLeaveNoneOpen(t *testing.T) {
	s, c := onSocket(t, blockd.Options{}, client.Options{})
	blocks := [][]byte{blocktest.Data(1, ownFile), blocktest.Data(2, ownFile), blocktest.Data(3, 100)}
	blocktest.InParallel(t, 6, func(worker int) error {
		id, want := fmt.Sprint(worker%3), blocks[worker%3]
		for i := range 100 {
			if i%25 == 0 {
				must(t, c.Put(t.Context(), id, want))
			}
			ctx, cancel := context.WithCancel(t.Context())
			if i%2 == 0 {
				time.AfterFunc(time.Duration(i)*5*time.Microsecond, cancel)
			}
			err := c.View(ctx, id, func(b []byte) error {
				if !bytes.Equal(b[len(b)-100:], want[len(want)-100:]) {
					return errors.New("those are another block's bytes")
				}
				return nil
			})
			cancel()
			if err != nil && !errors.Is(err, context.Canceled) {
				return err
			}
		}
		return nil
	})
	must(t, errors.Join(c.Close(), s.Stop(), s.Store.Close()))
	blocktest.Eventually(t, "no file is held", func() bool { return holdings(t, s.Dir) == 0 })
}

// As with a socket that ssh forwards.
func TestABlockIsCopiedIfItsDescriptorIsLostOnTheWay(t *testing.T) {
	s := servertest.Start(t, servertest.Config{Unix: true})
	proxy, err := net.Listen("unix", s.Socket+"2")
	must(t, err)
	var passing sync.WaitGroup
	t.Cleanup(passing.Wait)
	defer proxy.Close()
	far, err := net.Dial("unix", s.Socket)
	must(t, err)
	pass := func(to, from net.Conn) {
		defer to.Close()
		_, _ = io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}) // it ends with the client
	}
	passing.Go(func() {
		if near, err := proxy.Accept(); err == nil {
			passing.Go(func() { pass(far, near) })
			pass(near, far)
		}
	})
	c, data := dial(t, "unix://"+proxy.Addr().String(), client.Options{}), blocktest.Data(1, ownFile)
	must(t, c.Put(t.Context(), "a", data))
	wantView(t, c, data, false)
	block, err := c.Get(t.Context(), "a")
	must(t, err)
	defer block.Close()
	got, err := io.ReadAll(block)
	if must(t, err); !bytes.Equal(got, data) {
		t.Error("those are not the block's bytes")
	}
}
