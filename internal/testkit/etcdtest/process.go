package etcdtest

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

// patience is how long etcd may take to start or to stop before it is killed.
const patience = time.Minute

// settings is etcd's configuration file.
type settings struct {
	Name                 string `json:"name"`
	Dir                  string `json:"data-dir"`
	ClientURLs           string `json:"listen-client-urls"`
	AdvertisedClientURLs string `json:"advertise-client-urls"`
	PeerURLs             string `json:"listen-peer-urls"`
	AdvertisedPeerURLs   string `json:"initial-advertise-peer-urls"`
	Cluster              string `json:"initial-cluster"`
	Quota                int64  `json:"quota-backend-bytes,omitempty"`
	HeartbeatMs          int    `json:"heartbeat-interval"`
	ElectionMs           int    `json:"election-timeout"`
	PreVote              bool   `json:"pre-vote"`
	NoFsync              bool   `json:"unsafe-no-fsync"`
	Gateway              bool   `json:"enable-grpc-gateway"`
	LogLevel             string `json:"log-level"`
}

// quickSettings make a lone member start at once, and grant leases as short as a second.
func quickSettings(dir, name string, quota int64) settings {
	const anyPort = "http://127.0.0.1:0"
	return settings{
		Name: name, Dir: dir, ClientURLs: anyPort, AdvertisedClientURLs: anyPort, PeerURLs: anyPort, AdvertisedPeerURLs: anyPort,
		Quota: quota, HeartbeatMs: 20, ElectionMs: 100, PreVote: true, NoFsync: true, LogLevel: "error",
	}
}

// A process is one run of the server.
type process struct {
	url    string // where a released server listens for clients; ours says so itself
	cmd    *exec.Cmd
	stdin  io.Closer // our server stops when this is closed, as it is if the test dies
	stdout io.Reader
	log    strings.Builder // may be read once the server has ended
}

func startProcess(t testing.TB, s settings) *process {
	t.Helper()
	p, binary := new(process), os.Getenv("BLOCKD_TEST_ETCD")
	var err error
	if binary == "" {
		binary, err = build()
		blocktest.Must(t, err)
	} else {
		p.url = "http://" + blocktest.FreeAddr(t)
		s.ClientURLs = p.url
	}
	text, err := json.Marshal(s)
	blocktest.Must(t, err)
	file := filepath.Join(filepath.Dir(s.Dir), "etcd.json")
	blocktest.Must(t, os.WriteFile(file, text, 0o600))

	p.cmd = exec.Command(binary, "--config-file", file)
	p.cmd.Stderr = &p.log
	p.stdin, err = p.cmd.StdinPipe()
	blocktest.Must(t, err)
	p.stdout, err = p.cmd.StdoutPipe()
	blocktest.Must(t, err)
	blocktest.Must(t, p.cmd.Start())
	return p
}

// await returns the address for clients when the server is ready.
func (p *process) await(t testing.TB) (addr string) {
	t.Helper()
	if p.url != "" {
		client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
		blocktest.Eventually(t, "etcd serves", func() bool {
			reply, err := client.Get(p.url + "/version")
			return err == nil && reply.Body.Close() == nil
		})
		return strings.TrimPrefix(p.url, "http://")
	}
	defer p.killIfSlow().Stop()
	line, err := bufio.NewReader(p.stdout).ReadString('\n')
	if err != nil {
		outcome := p.cmd.Wait()
		t.Fatalf("etcd does not start: %v\n%s", outcome, &p.log)
	}
	return strings.TrimSpace(line)
}

// stop returns when the server has saved its data and ended.
func (p *process) stop(t testing.TB) {
	t.Helper()
	defer p.killIfSlow().Stop()
	_ = p.cmd.Process.Signal(syscall.SIGCONT) // Wait tells of one that has ended
	if p.stdin.Close(); p.url != "" {
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
	}
	if err := p.cmd.Wait(); err != nil && p.url == "" { // a released one ends by that signal
		t.Errorf("etcd did not stop cleanly: %v\n%s", err, &p.log)
	} else if t.Failed() && p.log.Len() > 0 {
		t.Logf("etcd's log:\n%s", &p.log)
	}
}

func (p *process) kill() { _, _ = p.cmd.Process.Kill(), p.cmd.Wait() }

func (p *process) killIfSlow() *time.Timer {
	return time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() }) // Wait reports it
}
