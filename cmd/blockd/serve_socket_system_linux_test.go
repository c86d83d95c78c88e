//go:build system

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/gotool"
	"github.com/blockd/blockd/net/client"
)

// A holder is a process that views a block, prints its checksum and then keeps the view.
type holder struct {
	*exec.Cmd
	out *bufio.Reader
}

func startHolder(t *testing.T, program, socket, id string) holder {
	cmd := exec.CommandContext(t.Context(), program, "unix://"+socket, id)
	cmd.Stderr = os.Stderr
	out, err := cmd.StdoutPipe()
	must(t, err)
	_, err = cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return holder{cmd, bufio.NewReader(out)}
}

func TestEightReadersOfOneGiBShareOneCopy(t *testing.T) {
	const size, readers = 1 << 30, 8
	program := filepath.Join(t.TempDir(), "holder")
	_, err := gotool.Run(nil, "build", "-buildvcs=false", "-o", program, "./testdata/holder")
	must(t, err)
	socket := daemontest.SocketPath(t)
	d := serveWithin(t, daemontest.Serve(t, t.TempDir(), "--socket", socket), 64<<20)
	w, err := d.Client().Create(t.Context(), "a", blockd.WithSize(size))
	must(t, err)
	sum := crc32.NewIEEE()
	_, err = w.ReadFrom(io.TeeReader(blocktest.Stream(1, size), sum))
	must(t, err)
	must(t, w.Commit())

	added := -blocktest.AnonymousMemory(d.PID())
	var holders []holder
	for range readers {
		holders = append(holders, startHolder(t, program, socket, "a"))
	}
	for _, h := range holders {
		if line, err := h.out.ReadString('\n'); line != fmt.Sprintln(sum.Sum32()) {
			t.Fatalf("a reader printed %q: %v", line, err)
		}
	}
	for _, h := range holders { // all of each process counts, and not only what its read has added
		own := blocktest.AnonymousMemory(h.Process.Pid)
		if added += own; own == 0 {
			t.Fatal("a reader has ended")
		}
	}
	added += blocktest.AnonymousMemory(d.PID())
	if t.Logf("%d readers added %.1f MiB", readers, float64(added)/(1<<20)); added >= 64<<20 {
		t.Fail()
	}

	// Neither a reader that has died nor those that hold on keep the block's room, or the daemon.
	must(t, holders[0].Process.Signal(syscall.SIGKILL))
	c := d.Client()
	must(t, c.Delete(t.Context(), "a"))
	blocktest.Eventually(t, "the file has left the store's accounts", func() bool {
		stats, err := c.Stats(t.Context())
		return err == nil && stats.DiskAllocated < size
	})
	if d.Stop(); strings.Contains(d.Log(), "cutting off") {
		t.Error("the daemon waited for its readers")
	}
}

func TestANodeSharesItsOwnReplicasAndRelaysTheRest(t *testing.T) {
	etcd, data := etcdtest.Start(t), blocktest.Data(1, 3<<20)
	var clients []*client.Client
	for range 2 {
		socket := daemontest.SocketPath(t)
		daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--memory", "32m", "--etcd", etcd.URL, "--socket", socket))
		c, err := client.Dial(t.Context(), "unix://"+socket, client.Options{MaxView: 1}) // so a View works only in place
		must(t, err)
		defer c.Close()
		clients = append(clients, c)
	}
	must(t, clients[0].Put(t.Context(), "a", data))
	inPlace := 0
	for _, c := range clients {
		err := c.View(t.Context(), "a", func(b []byte) error {
			if bytes.Equal(b, data) {
				inPlace++
			}
			return nil
		})
		if err != nil {
			blocktest.WantError(t, err, blockd.ErrNoMemory)
		}
		block, err := c.Get(t.Context(), "a")
		must(t, err)
		got, err := io.ReadAll(block)
		if must(t, errors.Join(err, block.Close())); !bytes.Equal(got, data) {
			t.Error("those are not the block's bytes")
		}
	}
	if inPlace != 1 {
		t.Errorf("%d nodes had the one replica in place", inPlace)
	}
}

func TestThePythonReader(t *testing.T) {
	users, socket := filepath.Join(t.TempDir(), "users.toml"), daemontest.SocketPath(t)
	token := addUser(t, users, "python", "--modify", "")
	serve := daemontest.Serve(t, t.TempDir(), "--socket", socket, "--users", users)
	daemontest.Start(t, serve)
	cmd := exec.CommandContext(t.Context(), pythonWithArrow(t), "-B", "-W", "error", "-m", "unittest", "test_blockd_reader")
	cmd.Dir, cmd.Env = "../../examples/python", slices.Concat(serve.Env, []string{"BLOCKD=" + serve.Path, "SOCKET=" + socket, "TOKEN=" + token})
	if r := daemontest.Run(t, cmd); r.Code != 0 || strings.Contains(r.Stderr, "Ran 0 tests") {
		t.Error(r.Stderr)
	}
}

func pythonWithArrow(t *testing.T) string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if python := filepath.Join(dir, "python3"); exec.Command(python, "-c", "import pyarrow").Run() == nil {
			return python
		}
	}
	t.Fatal("no python3 on the PATH has pyarrow")
	return ""
}
