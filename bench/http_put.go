package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/blockd/blockd/bench/harness"
)

func init() {
	harness.Register(harness.Suite{
		Name: "http-put", About: "4 connections put new blocks into an empty server, which is not asked to sync; nginx takes them by WebDAV",
		Cases: besideBareServer(bySize(httpPuts, goal{4 * kib, 1}, goal{64 * kib, 1}, goal{mib, 0.9})),
	})
}

func httpPuts(_ *harness.Env, size int) (contenders, error) {
	cs := contenders{uploader("blockd", size, func(env *harness.Env, _ site) (*harness.Server, error) {
		return env.StartBlockd("--memory", "128m", "--sync-every", "0")
	})}
	for _, peer := range nginxForPuts {
		cs = append(cs, uploader(peer.name, size, peer.start))
	}
	limit := uploader("bare", size, startBareHTTP)
	limit.Reference = true
	return append(cs, limit), nil
}

// uploader does without wrk, whose script would copy a body three times for each new id.
func uploader(name string, size int, start func(*harness.Env, site) (*harness.Server, error)) harness.Contender {
	return harness.Contender{Name: name, Run: func(env *harness.Env) (_ harness.Sample, err error) {
		s := site{Size: size}
		if s.Root, err = env.TempDir(); err != nil {
			return nil, err
		}
		server, err := start(env, s)
		if err != nil {
			return nil, err
		}
		var conns [httpConns]putConn
		for i := range conns {
			conn, err := net.Dial("tcp", server.Addr)
			if err != nil {
				return nil, err
			}
			defer conn.Close()
			conns[i] = putConn{conn: conn, replies: bufio.NewReader(conn)}
		}
		if err := prime(env); err != nil {
			return nil, err
		}
		loop := harness.Loop{Workers: httpConns, Ops: 7 * budget(env) / size, Limit: env.Duration(time.Second), Size: size}
		sample, err := env.MeasureServer(func() (harness.Work, error) {
			return loop.Run(func(worker, i int) error { return conns[worker].put(i, size) })
		}, server)
		if err != nil {
			return nil, err
		}
		s.Blocks = conns[0].next
		for _, c := range conns {
			s.Blocks = min(s.Blocks, c.next)
		}
		return sample, s.check(server, 1+s.Blocks/50)
	}}
}

type putConn struct {
	conn    net.Conn
	replies *bufio.Reader
	head    []byte
	next    int // above the blocks that it has put
}

func (c *putConn) put(i, size int) error {
	c.head = fmt.Appendf(c.head[:0], "PUT /v1/blocks/%d HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", i, size)
	request := net.Buffers{c.head, payload(i, size)}
	if _, err := request.WriteTo(c.conn); err != nil {
		return err
	}
	reply, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusCreated {
		return fmt.Errorf("put %d: %s", i, reply.Status)
	}
	c.next = i + 1
	return nil
}
