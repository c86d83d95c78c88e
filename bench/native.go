package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"

	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/net/client"
)

const manyCallers = 64

func init() {
	var cases []harness.Case
	goals := map[int][]goal{
		1:           {{4 * kib, 1}, {64 * kib, 1}, {mib, 1}, {16 * mib, 1.2}},
		manyCallers: {{4 * kib, 2}, {64 * kib, 1.3}, {mib, 1.1}, {16 * mib, 1.3}},
	}
	for _, callers := range []int{1, manyCallers} {
		setup := func(env *harness.Env, size int) (contenders, error) { return nativeReads(env, size, callers) }
		for _, c := range bySize(setup, goals[callers]...) {
			c.Name += fmt.Sprintf("-%dcaller", callers)
			c.Targets = append(c.Targets, harness.Target{Against: "bare"})
			cases = append(cases, c)
		}
	}
	harness.Register(harness.Suite{
		Name: "native", About: "Go clients read random blocks from a server's memory; Reno at every server", Cases: cases,
	})
}

// A remote starts a server, and returns it with a client.
type remote struct {
	name  string
	start func(env *harness.Env) (*harness.Server, cache, error)
}

// servedIDs names the blocks that a server is filled with.
func servedIDs(env *harness.Env, size int) []string {
	return blockIDs(env.Scaled(256*mib, 2*size) / size)
}

func nativeReads(env *harness.Env, size, callers int) (contenders, error) {
	remotes := []remote{{"blockd", startDaemon}, {"redis", startRedis}, {"memcached", startMemcached}}
	if callers > 1 { // a lone caller has nothing to pipeline
		remotes = append(remotes, remote{"redis-pipelined", startPipelinedRedis})
	}
	remotes = append(remotes, bareRemote("bare", "tcp", size, callers))
	return remoteContenders(env, remotes, size, callers)
}

func remoteContenders(env *harness.Env, remotes []remote, size, callers int) (cs contenders, _ error) {
	for _, r := range remotes {
		if env.Contenders != "" && !slices.Contains(strings.Split(env.Contenders, ","), r.name) {
			continue // it will not run, so its server need not be filled
		}
		c, err := r.contender(env, servedIDs(env, size), size, callers)
		if err != nil {
			return nil, err
		}
		c.Reference = strings.HasPrefix(r.name, "bare")
		cs = append(cs, c)
	}
	return cs, nil
}

func (r remote) contender(env *harness.Env, ids []string, size, callers int) (harness.Contender, error) {
	server, c, err := r.start(env)
	if err == nil {
		err = fillRemote(c, ids, size)
	}
	return harness.Contender{Name: r.name, Run: func(env *harness.Env) (harness.Sample, error) {
		loop := harness.Loop{Workers: callers, Limit: env.Duration(300 * time.Millisecond), Size: size}
		if _, err := read(c, loop, ids, scatter, nil); err != nil { // opens connections and fills pools
			return nil, err
		}
		loop.Limit = env.Duration(time.Second)
		timed := &latencies{cache: c, took: make(chan time.Duration, 1<<20)}
		sample, err := env.MeasureServer(func() (harness.Work, error) { return read(timed, loop, ids, scatter, nil) }, server)
		if err == nil {
			sample["p99-ms"] = milliseconds(timed.percentile(0.99))
		}
		return sample, err
	}}, err
}

// fillRemote puts the blocks, and reads them back.
func fillRemote(c cache, ids []string, size int) error {
	load := harness.Loop{Workers: min(manyCallers, 1+mib/size), Ops: len(ids), Size: size}
	_, err := load.Run(func(_, i int) error { return c.Put(ids[i], payload(i, size)) })
	return errors.Join(err, checkAll(c, load, ids))
}

// latencies times the reads of any number of goroutines.
type latencies struct {
	cache
	took chan time.Duration
}

func (c *latencies) View(id string, scratch []byte, f func([]byte) error) error {
	start := time.Now()
	err := c.cache.View(id, scratch, f)
	select {
	case c.took <- time.Since(start):
	default:
	}
	return err
}

func (c *latencies) percentile(p float64) time.Duration {
	all := make([]time.Duration, len(c.took))
	for i := range all {
		all[i] = <-c.took
	}
	return harness.Percentile(all, p)
}

type blockdClient struct{ *client.Client }

func startDaemon(env *harness.Env) (*harness.Server, cache, error) {
	server, err := env.StartBlockd("--memory", "1g", "--sync-every", "0")
	if err != nil {
		return nil, nil, err
	}
	c, err := dialBlockd(env, server.Addr, client.Options{})
	return server, c, err
}

func dialBlockd(env *harness.Env, address string, options client.Options) (blockdClient, error) {
	c, err := client.Dial(env.Ctx, address, options)
	if err == nil {
		env.Cleanup(c.Close)
	}
	return blockdClient{c}, err
}

func (c blockdClient) Put(id string, data []byte) error {
	return c.Client.Put(context.Background(), id, data)
}

func (c blockdClient) View(id string, _ []byte, f func([]byte) error) error {
	return c.Client.View(context.Background(), id, f)
}

// startPeer runs a server whose arguments end with its port.
func startPeer(env *harness.Env, command ...string) (*harness.Server, error) {
	addr, err := harness.FreeAddr()
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addr)
	server, err := env.StartServer(addr, exec.Command(command[0], append(command[1:], port)...))
	if err != nil {
		return nil, err
	}
	return server, server.SetCongestion("reno")
}

type redisClient struct{ *redis.Client }

func startRedis(env *harness.Env) (*harness.Server, cache, error) {
	server, err := startPeer(env, "redis-server", "--bind", "127.0.0.1", "--save", "", "--port")
	if err != nil {
		return nil, nil, err
	}
	c := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: manyCallers + 2, ReadTimeout: -2, WriteTimeout: -2})
	env.Cleanup(c.Close)
	return server, redisClient{c}, nil
}

func (c redisClient) Put(id string, data []byte) error {
	return c.Set(context.Background(), id, data, 0).Err()
}

func (c redisClient) View(id string, scratch []byte, f func([]byte) error) error {
	reply := c.GetToBuffer(context.Background(), id, scratch[:cap(scratch)])
	if err := reply.Err(); err != nil {
		return err
	}
	return f(reply.Bytes())
}

// A pipelinedRedis sends the reads of concurrent callers together.
type pipelinedRedis struct {
	redisClient
	pipeline *redis.AutoPipeliner
}

func startPipelinedRedis(env *harness.Env) (*harness.Server, cache, error) {
	server, c, err := startRedis(env)
	if err != nil {
		return nil, nil, err
	}
	plain := c.(redisClient)
	pipeline, err := plain.AutoPipeline()
	return server, pipelinedRedis{plain, pipeline}, err
}

func (c pipelinedRedis) View(id string, _ []byte, f func([]byte) error) error {
	data, err := c.pipeline.Get(context.Background(), id).Bytes()
	if err != nil {
		return err
	}
	return f(data)
}

type memcacheClient struct{ *memcache.Client }

func startMemcached(env *harness.Env) (*harness.Server, cache, error) {
	me, err := user.Current()
	if err != nil {
		return nil, nil, err
	}
	server, err := startPeer(env, "memcached", "-u", me.Username, "-l", "127.0.0.1", "-m", "1024", "-I", "32m", "-t", "2", "-p")
	if err != nil {
		return nil, nil, err
	}
	c := memcache.New(server.Addr)
	c.MaxIdleConns, c.Timeout = manyCallers+2, time.Minute
	env.Cleanup(c.Close)
	return server, memcacheClient{c}, nil
}

func (c memcacheClient) Put(id string, data []byte) error {
	return c.Set(&memcache.Item{Key: id, Value: data})
}

func (c memcacheClient) View(id string, _ []byte, f func([]byte) error) error {
	item, err := c.Get(id)
	if err != nil {
		return err
	}
	return f(item.Value)
}
