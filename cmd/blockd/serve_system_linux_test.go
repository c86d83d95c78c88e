//go:build system

package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/net/client"
)

// allowance is what the daemon may use beyond its --memory.
const allowance = 64 << 20

func serveWithin(t *testing.T, cmd *exec.Cmd, memory int64) *daemontest.Daemon {
	cmd.Args = append(cmd.Args, "--memory", fmt.Sprint(memory))
	d := daemontest.Start(t, cmd)
	d.LimitMemory(memory + allowance)
	return d
}

func TestTheGoInstallationSurvivesARestartIn32MiB(t *testing.T) {
	output, err := exec.Command("go", "env", "GOROOT").Output()
	must(t, err)
	goroot, dir, copied := strings.TrimSpace(string(output)), t.TempDir(), t.TempDir()
	for _, args := range [][]string{{"put", "-r", "go/", goroot}, {"get", "-r", "go/", copied}} {
		d := serveWithin(t, daemontest.Serve(t, dir), 32<<20)
		t.Log(as(t, "--server", d.URL).ok("", args...).Stderr)
		d.Stop()
	}

	files := 0
	must(t, fs.WalkDir(os.DirFS(goroot), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var want []byte
			want, err = os.ReadFile(filepath.Join(goroot, name))
			wantFile(t, filepath.Join(copied, name), string(want))
			files++
		}
		return err
	}))
	if files < 1000 {
		t.Errorf("%s has only %d files", goroot, files)
	}
}

// roundTrip has the clients write blocks of the given sizes, every other one
// unannounced, and then read them all back.
func roundTrip(t *testing.T, c *client.Client, clients int, sizes []int64) {
	sums := make([]uint32, len(sizes))
	write := func(i int) error {
		var options []blockd.PutOption
		if i%2 == 0 {
			options = append(options, blockd.WithSize(sizes[i]))
		}
		w, err := c.Create(t.Context(), fmt.Sprint(i), options...)
		if err != nil {
			return err
		}
		defer w.Close()
		sum := crc32.NewIEEE()
		if _, err := w.ReadFrom(io.TeeReader(blocktest.Stream(uint64(i), sizes[i]), sum)); err != nil {
			return err
		}
		sums[i] = sum.Sum32()
		return w.Commit()
	}
	read := func(i int) error {
		block, err := c.Get(t.Context(), fmt.Sprint(i))
		if err != nil {
			return err
		}
		defer block.Close()
		sum := crc32.NewIEEE()
		n, err := block.WriteTo(sum)
		if err == nil && (n != sizes[i] || sum.Sum32() != sums[i]) {
			err = fmt.Errorf("block %d: the %d bytes read are not the %d written", i, n, sizes[i])
		}
		return err
	}
	for _, step := range []func(int) error{write, read} {
		var group errgroup.Group
		group.SetLimit(clients)
		for i := range sizes {
			group.Go(func() error { return step(i) })
		}
		must(t, group.Wait())
	}
}

// randomSizes returns sizes from 1 KiB to most, both included, with each order
// of magnitude as likely as the next, that add up to at least total.
func randomSizes(t *testing.T, most, total int64) []int64 {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	sizes := []int64{most, most, 1 << 10}
	for sum := 2 * most; sum < total; sum += sizes[len(sizes)-1] {
		sizes = append(sizes, int64(1024*math.Pow(float64(most>>10), random.Float64())))
	}
	return sizes
}

func TestTwoGiBPassThroughA192MiBCgroup(t *testing.T) {
	cmd := daemontest.After(daemontest.MemoryCgroup(t, 192<<20), daemontest.Serve(t, t.TempDir()))
	d := serveWithin(t, cmd, 64<<20)
	roundTrip(t, d.Client(), 32, randomSizes(t, 200<<20, 2<<30))
	d.Stop()
}

func TestTheLimitHoldsWith256Connections(t *testing.T) {
	for _, codec := range []string{"none", "zstd"} {
		t.Run(codec, func(t *testing.T) {
			d := serveWithin(t, daemontest.Serve(t, t.TempDir(), "--compress", codec), 32<<20)
			c := d.Client()
			roundTrip(t, c, 256, randomSizes(t, 4<<20, 768<<20))

			// Then all at once read a block that does compress, and the longest listing.
			must(t, c.Put(t.Context(), "text", bytes.Repeat([]byte("blockd "), 2<<20), onDisk...))
			for i := range 1000 {
				must(t, c.Put(t.Context(), fmt.Sprintf("long/%01019d", i), nil))
			}
			var opened sync.WaitGroup
			var group errgroup.Group
			opened.Add(256)
			for range 256 {
				group.Go(func() error {
					block, err := c.Get(t.Context(), "text")
					opened.Done()
					if opened.Wait(); err != nil {
						return err
					}
					defer block.Close()
					if _, err = block.WriteTo(io.Discard); err == nil {
						for _, err = range c.List(t.Context(), "long/") {
							break
						}
					}
					return err
				})
			}
			must(t, group.Wait())
			d.Stop()
		})
	}
}

func TestDiskBlocksLeaveBySendfile(t *testing.T) {
	strace, err := exec.LookPath("strace")
	must(t, err)
	const size = 8 << 20
	for name, c := range map[string]struct {
		level        blockd.Level
		size, off, n int
		sent         int
	}{
		"whole":    {blockd.DiskOnly, size, 0, size, size},
		"smallest": {blockd.DiskOnly, 64 << 10, 0, 64 << 10, 64 << 10},
		"range":    {blockd.DiskOnly, size, 1<<20 + 1, 3 << 20, 3 << 20},
		"memory":   {blockd.MemoryOnly, size, 0, size, 0},
	} {
		t.Run(name, func(t *testing.T) {
			// With -D the daemon is our child and the tracer its, so signals reach it.
			trace, cmd := filepath.Join(t.TempDir(), "trace"), daemontest.Serve(t, t.TempDir())
			cmd.Path, cmd.Args = strace, append([]string{"strace", "-D", "-f", "-e", "trace=sendfile", "-o", trace}, cmd.Args...)
			d, data := daemontest.Start(t, cmd), blocktest.Data(1, c.size)
			must(t, d.Client().Put(t.Context(), "a", data, blockd.WithLevel(c.level)))
			must(t, d.Client().Sync(t.Context()))
			curl := exec.Command("curl", "-sSf", "--noproxy", "*", d.URL+"/v1/blocks/a")
			if c.n < c.size {
				curl.Args = append(curl.Args, "--range", fmt.Sprint(c.off, "-", c.off+c.n-1))
			}
			if r := daemontest.Run(t, curl); r.Stdout != string(data[c.off:c.off+c.n]) {
				t.Fatalf("curl got %d bytes: %s", len(r.Stdout), r.Stderr)
			}
			d.Stop()

			calls, err := os.ReadFile(trace)
			must(t, err)
			sent := 0
			for _, call := range regexp.MustCompile(`(?m)sendfile.* = (\d+)$`).FindAllSubmatch(calls, -1) {
				n, _ := strconv.Atoi(string(call[1]))
				sent += n
			}
			if sent != c.sent {
				t.Errorf("sendfile sent %d bytes, want %d:\n%s", sent, c.sent, calls)
			}
		})
	}
}

func TestATerminalGetsAProgressBar(t *testing.T) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer screen.Close()
	must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)

	from := filepath.Dir(writeFile(t, filepath.Join(t.TempDir(), "a"), "content"))
	cmd := daemontest.Command(t, "put", "-r", "p/", from, "--dir", t.TempDir())
	cmd.Stderr = terminal
	must(t, cmd.Start())
	terminal.Close()
	shown, _ := io.ReadAll(screen) // ends in EIO
	must(t, cmd.Wait())
	if !bytes.Contains(shown, []byte("0% |")) || !bytes.HasSuffix(shown, []byte("\rcopied 1 file (7 B), skipped 0\r\n")) {
		t.Errorf("the terminal shows %q", shown)
	}
}
