package main

import (
	"path/filepath"

	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/net/client"
)

func init() {
	setup := func(env *harness.Env, size int) (contenders, error) {
		return remoteContenders(env, []remote{
			{"socket", startDaemonOnSocket}, {"tcp", startDaemon}, bareRemote("bare-socket", "unix", size, 1), bareRemote("bare-tcp", "tcp", size, 1),
		}, size, 1)
	}
	cases := bySize(setup, goal{4 * kib, 1.1}, goal{64 * kib, 1.1}, goal{mib, 1.2}, goal{16 * mib, 3})
	for i := range cases {
		cases[i].Targets = append(cases[i].Targets, harness.Target{Of: "bare-socket", Against: "bare-tcp"})
	}
	harness.Register(harness.Suite{
		Name: "host", About: "one Go client reads random blocks from blockd over its Unix socket, and over TCP", Cases: cases,
	})
}

func startDaemonOnSocket(env *harness.Env) (*harness.Server, cache, error) {
	server, socket, err := serveOnSocket(env)
	if err != nil {
		return nil, nil, err
	}
	c, err := dialBlockd(env, "unix://"+socket, client.Options{})
	return server, c, err
}

func serveOnSocket(env *harness.Env) (_ *harness.Server, socket string, _ error) {
	dir, err := env.TempDir()
	if err != nil {
		return nil, "", err
	}
	socket = filepath.Join(dir, "socket")
	server, err := env.StartBlockd("--memory", "1g", "--sync-every", "0", "--socket", socket)
	return server, socket, err
}
