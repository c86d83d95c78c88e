package main

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	if must(t, err); info.Mode() != fs.ModeSocket|want {
		t.Errorf("the socket has the mode %v", info.Mode())
	}
}

func TestTheSocketIsItsOwnersAndOutlivesAKill(t *testing.T) {
	dir, socket, large := t.TempDir(), daemontest.SocketPath(t)+" #1?%41", string(blocktest.Data(1, 3<<20))
	d := daemontest.Start(t, daemontest.After("umask 0", daemontest.Serve(t, dir, "--socket", socket)))
	wantMode(t, socket, 0o600)
	local := as(t, "--server", "unix://"+socket)
	local.ok(large, "put", "a", "--durable")
	as(t, "--listen", "127.0.0.1:0", "--dir", t.TempDir()).fails(1, "another process is listening", "serve", "--socket", socket)
	local.prints(large, "get", "a")
	d.Kill()
	local.fails(1, "refused", "ls")

	d = daemontest.Start(t, daemontest.After("umask 077", daemontest.Serve(t, dir, "--socket", socket, "--socket-mode", "0660")))
	wantMode(t, socket, 0o660)
	as(t, "--server", " UNIX:"+socket+"\n").prints(large, "get", "a")
	d.Stop()
	if left, err := os.ReadDir(filepath.Dir(socket)); err != nil || len(left) > 0 {
		t.Errorf("the daemon left %v behind: %v", left, err)
	}
}

func TestUsersApplyOnASocketThatIsAllThereIs(t *testing.T) {
	users, socket := filepath.Join(t.TempDir(), "users.toml"), daemontest.SocketPath(t)
	root, reader := addUser(t, users, "root", "--admin"), addUser(t, users, "reader", "--view", "b")
	d := daemontest.Start(t, daemontest.Command(t, "serve", "--listen", "none", "--socket", socket, "--users", users))
	if d.URL != "unix://"+socket {
		t.Fatalf("the daemon listens on %s", d.URL)
	}
	as(t, "--server", d.URL, "--token", root).ok(strings.Repeat("a", 3<<20), "put", "a")
	as(t, "--server", d.URL).fails(1, "takes a token", "get", "a")
	as(t, "--server", d.URL, "--token", reader).fails(1, `may not view "a"`, "get", "a")
}

func TestABadSocketIsRefusedAndNothingIsLost(t *testing.T) {
	socket, store := daemontest.SocketPath(t), filepath.Join(t.TempDir(), "store")
	file := writeFile(t, socket+".txt", "precious")
	other, err := net.Listen("unix", socket)
	must(t, err)
	defer other.Close()
	must(t, os.Symlink(file, socket+".link"))
	operator := as(t, "--listen", "127.0.0.1:0", "--dir", store)
	for path, cause := range map[string]string{
		file: "not a socket", socket + ".link": "not a socket", filepath.Dir(socket): "not a socket", socket: "another process is listening",
		socket + strings.Repeat("x", 100): "a socket's can have", socket + "-none/socket": "there is no directory",
	} {
		operator.fails(1, cause, "serve", "--socket", path)
	}
	operator.fails(2, "is empty", "serve", "--socket", "")
	operator.fails(2, "use 600", "serve", "--socket", socket, "--socket-mode", "432")
	as(t, "--listen", "none", "--dir", store).fails(1, "needs --socket", "serve")
	as(t, "--server", "unix://run/blockd.sock").fails(2, "must be absolute", "ls")

	wantFile(t, file, "precious")
	_, err = os.Stat(store)
	blocktest.WantError(t, err, fs.ErrNotExist)
	if left, err := os.ReadDir(filepath.Dir(socket)); err != nil || len(left) != 3 {
		t.Errorf("the directory has %v: %v", left, err)
	}
}
