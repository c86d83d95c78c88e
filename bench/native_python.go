package main

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/net/client"
)

//go:embed native_python.py
var pythonReads string

func init() {
	harness.Register(harness.Suite{
		Name: "python", About: "Python reads blocks on the same host: with the reader in examples, and from Redis into a buffer",
		Cases: bySize(pythonContenders, goal{16 * mib, 0}),
	})
}

func pythonContenders(env *harness.Env, size int) (contenders, error) {
	_, socket, err := serveOnSocket(env)
	if err != nil {
		return nil, err
	}
	daemon, err := dialBlockd(env, "unix://"+socket, client.Options{})
	if err != nil {
		return nil, err
	}
	redisServer, redis, err := startRedis(env)
	if err != nil {
		return nil, err
	}
	ids, data := servedIDs(env, size), payload(0, size)
	for _, id := range ids {
		for _, c := range []cache{daemon, redis} {
			if err := c.Put(id, data); err != nil {
				return nil, err
			}
		}
	}
	return contenders{pythonContender("blockd", socket, ids, data), pythonContender("redis", redisServer.Addr, ids, data)}, nil
}

// pythonContender has Python time itself, so that its start does not count.
func pythonContender(name, address string, ids []string, data []byte) harness.Contender {
	return harness.Contender{Name: name, Run: func(env *harness.Env) (harness.Sample, error) {
		args := []string{"-B", "-c", pythonReads, name, address, fmt.Sprint(env.Duration(time.Second).Seconds())}
		cmd := exec.CommandContext(env.Ctx, "python3", append(args, ids...)...)
		cmd.Dir, cmd.Stdin, cmd.Stderr = "../examples/python", bytes.NewReader(data), os.Stderr
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("python3: %w", err)
		}
		var reads, seconds float64
		_, err = fmt.Sscan(string(out), &reads, &seconds)
		return harness.Sample{harness.Rate: reads / seconds, harness.Throughput: reads * float64(len(data)) / 1e6 / seconds}, err
	}}
}
