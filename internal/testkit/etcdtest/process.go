package etcdtest

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// patience is how long etcd may take to start or to stop before it is killed.
const patience = time.Minute

// settings is etcd's configuration file.
type settings struct {
	Dir         string `json:"data-dir"`
	ClientURLs  string `json:"listen-client-urls"`
	PeerURLs    string `json:"listen-peer-urls"`
	HeartbeatMs int    `json:"heartbeat-interval"`
	ElectionMs  int    `json:"election-timeout"`
	NoFsync     bool   `json:"unsafe-no-fsync"`
	Gateway     bool   `json:"enable-grpc-gateway"`
	LogLevel    string `json:"log-level"`
}

// quickSettings make a lone member start at once, and grant leases as short as a second.
func quickSettings(dir string) settings {
	const anyPort = "http://127.0.0.1:0"
	return settings{Dir: dir, ClientURLs: anyPort, PeerURLs: anyPort, HeartbeatMs: 20, ElectionMs: 100, NoFsync: true, LogLevel: "error"}
}

// A process is one run of the server.
type process struct {
	addr  string // where it listens for clients
	cmd   *exec.Cmd
	stdin io.Closer       // the server stops when this is closed, as it is if the test dies
	log   strings.Builder // may be read once the server has ended
}

// startProcess returns when the server is ready.
func startProcess(t testing.TB, s settings) *process {
	t.Helper()
	binary, err := build()
	blocktest.Must(t, err)
	text, err := json.Marshal(s)
	blocktest.Must(t, err)
	file := filepath.Join(filepath.Dir(s.Dir), "etcd.json")
	blocktest.Must(t, os.WriteFile(file, text, 0o600))

	p := &process{cmd: exec.Command(binary, "--config-file", file)}
	p.cmd.Stderr = &p.log
	p.stdin, err = p.cmd.StdinPipe()
	blocktest.Must(t, err)
	stdout, err := p.cmd.StdoutPipe()
	blocktest.Must(t, err)
	blocktest.Must(t, p.cmd.Start())

	defer p.killIfSlow().Stop()
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		outcome := p.cmd.Wait()
		t.Fatalf("etcd does not start: %v\n%s", outcome, &p.log)
	}
	p.addr = strings.TrimSpace(line)
	return p
}

// stop returns when the server has saved its data and ended.
func (p *process) stop(t testing.TB) {
	t.Helper()
	defer p.killIfSlow().Stop()
	p.stdin.Close()
	if err := p.cmd.Wait(); err != nil {
		t.Errorf("etcd did not stop cleanly: %v\n%s", err, &p.log)
	}
}

func (p *process) killIfSlow() *time.Timer {
	return time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() }) // Wait reports it
}
