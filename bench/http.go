package main

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/net/client"
)

const httpConns = 4

func init() {
	harness.Register(harness.Suite{
		Name: "http", About: "wrk reads random disk blocks over 4 connections; Reno at the server, but for nginx-default",
		Cases: besideBareServer(bySize(httpReads, goal{4 * kib, 1.1}, goal{64 * kib, 1}, goal{mib, 1}, goal{16 * mib, 1})),
	})
	harness.Register(harness.Suite{
		Name: "https", About: "the reads of http over TLS 1.3, with AES-128-GCM at every server",
		Cases: besideBareServer(bySize(httpsReads, goal{4 * kib, 1}, goal{64 * kib, 1}, goal{mib, 0.9})),
	})
}

func besideBareServer(cases []harness.Case) []harness.Case {
	for i := range cases {
		cases[i].Targets = append(cases[i].Targets, harness.Target{Against: "bare"})
	}
	return cases
}

// A site is blocks of one size, as files whose names count up from 0.
type site struct {
	Root         string
	Blocks, Size int
	Cert, Key    string // files, if it is served over TLS

	trust *tls.Config
}

func (s site) url(server *harness.Server) string {
	if s.Cert != "" {
		return "https://" + server.Addr
	}
	return "http://" + server.Addr
}

func httpReads(env *harness.Env, size int) (contenders, error) {
	return site{Size: size}.readers(env, nginxForReads)
}

func httpsReads(env *harness.Env, size int) (contenders, error) {
	dir, err := env.TempDir()
	if err != nil {
		return nil, err
	}
	authority := certtest.New()
	pair := authority.Issue("server")
	s := site{Size: size, Cert: filepath.Join(dir, "cert"), Key: filepath.Join(dir, "key"), trust: authority.Config("")}
	if err := errors.Join(os.WriteFile(s.Cert, pair.Cert, 0o600), os.WriteFile(s.Key, pair.Key, 0o600)); err != nil {
		return nil, err
	}
	return s.readers(env, nginxForTLS, "--tls-cert", s.Cert, "--tls-key", s.Key)
}

// readers fills the site and a daemon, and starts their servers.
func (s site) readers(env *harness.Env, peers []nginx, flags ...string) (cs contenders, err error) {
	s.Blocks = min(4096, env.Scaled(256*mib, 2*s.Size)/s.Size)
	if s.Root, err = env.TempDir(); err != nil {
		return nil, err
	}
	daemon, err := env.StartBlockd(append(flags, "--memory", "128m")...)
	if err != nil {
		return nil, err
	}
	if err := s.fill(env, daemon); err != nil {
		return nil, err
	}
	cs, servers := contenders{s.wrk("blockd", daemon)}, []*harness.Server{daemon}
	for _, peer := range peers {
		server, err := peer.start(env, s)
		if err != nil {
			return nil, err
		}
		cs, servers = append(cs, s.wrk(peer.name, server)), append(servers, server)
	}
	server, err := startBareHTTP(env, s)
	if err != nil {
		return nil, err
	}
	limit := s.wrk("bare", server)
	limit.Reference = true
	for _, server := range append(servers, server) {
		if err := s.check(server, 1); err != nil {
			return nil, err
		}
	}
	return append(cs, limit), nil
}

func (s site) fill(env *harness.Env, daemon *harness.Server) error {
	c, err := client.Dial(env.Ctx, s.url(daemon), client.Options{TLS: s.trust})
	if err != nil {
		return err
	}
	defer c.Close()
	for i := range s.Blocks {
		id, data := strconv.Itoa(i), payload(i, s.Size)
		if err := errors.Join(
			c.Put(env.Ctx, id, data, blockd.WithLevel(blockd.DiskOnly)),
			os.WriteFile(filepath.Join(s.Root, id), data, 0o600),
		); err != nil {
			return err
		}
	}
	return c.Sync(env.Ctx)
}

// check reads every so many blocks, which warms them up, and checks what wrk will not.
func (s site) check(server *harness.Server, every int) error {
	c := http.Client{Transport: &http.Transport{TLSClientConfig: s.trust}}
	defer c.CloseIdleConnections()
	body := make([]byte, s.Size)
	for i := 0; i < s.Blocks; i += every {
		url := fmt.Sprintf("%s/v1/blocks/%d", s.url(server), i)
		reply, err := c.Get(url)
		if err != nil {
			return err
		}
		_, err = io.ReadFull(reply.Body, body)
		reply.Body.Close()
		if err != nil || !bytes.Equal(body, payload(i, s.Size)) {
			return errors.Join(fmt.Errorf("%s: %s, and not the block", url, reply.Status), err)
		}
	}
	return nil
}

const wrkScript = `
local requests = {}
function init()
	for i = 1, %d do requests[i] = wrk.format("GET", "/v1/blocks/" .. (i - 1)) end
end
function request() return requests[math.random(#requests)] end
function done(summary)
	local e = summary.errors
	print("result", summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout)
end
`

// wrk reads the site's blocks for a whole number of seconds, as it must.
func (s site) wrk(name string, server *harness.Server) harness.Contender {
	return harness.Contender{Name: name, Run: func(env *harness.Env) (harness.Sample, error) {
		var requests, micros, failures int64
		dir, err := env.TempDir()
		script := filepath.Join(dir, "script.lua")
		if err = errors.Join(err, os.WriteFile(script, fmt.Appendf(nil, wrkScript, s.Blocks), 0o600)); err != nil {
			return nil, err
		}
		sample, err := env.MeasureServer(func() (harness.Work, error) {
			cmd := exec.CommandContext(env.Ctx, "wrk", "-t1", fmt.Sprint("-c", httpConns), fmt.Sprint("-d", env.Scaled(1, 1)), "-s", script, s.url(server))
			out, err := cmd.CombinedOutput()
			_, result, _ := strings.Cut(string(out), "result")
			if _, scanErr := fmt.Sscan(result, &requests, &micros, &failures); err != nil || scanErr != nil || failures > 0 {
				err = errors.Join(err, fmt.Errorf("wrk failed: %s", out))
			}
			return harness.Work{Ops: requests, Bytes: requests * int64(s.Size)}, err
		}, server)
		if err != nil {
			return nil, err
		}
		// wrk's own clock leaves out its start.
		sample[harness.Rate] = float64(requests) * 1e6 / float64(micros)
		sample[harness.Throughput] = sample[harness.Rate] * float64(s.Size) / 1e6
		return sample, nil
	}}
}
