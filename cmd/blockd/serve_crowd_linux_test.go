//go:build system

package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
)

const (
	crowdSize   = 250
	crowdMemory = 16 << 20
	// kernelShare is what the manual adds for a cgroup, which counts more than anonymous memory.
	kernelShare = 16 << 20
)

// A venue is a daemon with little memory and everything on, in the cgroup that the manual
// advises.
type venue struct {
	*daemontest.Daemon
	t *testing.T
}

func newVenue(t *testing.T, authority *certtest.Authority, args ...string) venue {
	dir := t.TempDir()
	cert, key := pemFiles(t, dir, authority, "server")
	cmd := daemontest.Serve(t, t.TempDir(), append(args, "--compress", "zstd", "--tls-cert", cert, "--tls-key", key,
		"--key-file", writeFile(t, dir+"/key", string(blocktest.Data(1, blockd.KeySize))))...)
	d := serveWithin(t, daemontest.After(daemontest.MemoryCgroup(t, crowdMemory+allowance+kernelShare), cmd), crowdMemory)
	d.Options.TLS = authority.Config("")
	return venue{d, t}
}

// crowd has many callers do the first part of something, wait for each other, and do the rest.
func (v venue) crowd(visit func(i int, pause func()) error) {
	var arrived sync.WaitGroup
	arrived.Add(crowdSize)
	blocktest.InParallel(v.t, crowdSize, func(i int) error {
		arrive := sync.OnceFunc(arrived.Done)
		defer arrive()
		return visit(i, func() {
			arrive()
			arrived.Wait()
			time.Sleep(1500 * time.Millisecond) // for the daemon to catch up, and to adjust its heap
		})
	})
}

// request has a crowd send first, in which # is the caller's number, and after the
// pause send rest and read replies with the given statuses.
func (v venue) request(first, rest string, statuses ...int) {
	before, after, numbered := strings.Cut(first, "#")
	v.crowd(func(i int, pause func()) error {
		conn, err := tls.Dial("tcp", strings.TrimPrefix(v.URL, "https://"), v.Options.TLS)
		if err != nil {
			return err
		}
		defer conn.Close()
		fmt.Fprint(conn, before) // if a write fails, so does the reply
		if numbered {
			fmt.Fprint(conn, i, after)
		}
		pause()
		fmt.Fprint(conn, rest)
		replies := bufio.NewReader(conn)
		for _, want := range statuses {
			reply, err := http.ReadResponse(replies, nil)
			if err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, reply.Body)
			if reply.Body.Close(); err != nil || reply.StatusCode != want {
				return fmt.Errorf("%.40q: %s, want %d: %w", first, reply.Status, want, err)
			}
		}
		return nil
	})
}

// text returns bytes that compress to about half.
func text(size int) string { return hex.EncodeToString(blocktest.Data(1, size/2)) }

// names returns n short names, each followed by end.
func names(n int, end string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "%x%s", i, end)
	}
	return b.String()
}

const (
	version    = " HTTP/1.1\r\nHost: localhost\r\n"
	chunkedPut = "PUT /v1/blocks/#" + version + "Transfer-Encoding: chunked\r\n"
)

// fill uses up the budget, so that it leaves no slack.
func (v venue) fill() {
	c, data := v.Client(), []byte(text(100_000))
	for i := range crowdMemory / len(data) {
		must(v.t, c.Put(v.t.Context(), fmt.Sprint("fill/", i), data))
	}
}

func (v venue) upload() {
	chunk := fmt.Sprintf("%x\r\n%s\r\n", 300_000, text(300_000))
	v.request(chunkedPut+"\r\n"+chunk, "0\r\n\r\n", 201)
}

func (v venue) download() {
	must(v.t, v.Client().Put(v.t.Context(), "text", []byte(text(500_000)), onDisk...))
	v.request("GET /v1/blocks/text"+version+"Range: bytes=1000-\r\n\r\n", "", 206)
}

func (v venue) speakNative() {
	data := []byte(text(300_000))
	v.crowd(func(i int, pause func()) error {
		c, id := v.Client(), fmt.Sprint("native/", i)
		w, err := c.Create(v.t.Context(), id)
		if err != nil {
			return err
		}
		defer w.Close()
		if _, err := w.Write(data); err != nil {
			return err
		}
		pause()
		if err := w.Commit(); err != nil {
			return err
		}
		return c.View(v.t.Context(), id, func(b []byte) error {
			if !bytes.Equal(b, data) {
				return fmt.Errorf("%s has changed", id)
			}
			return nil
		})
	})
}

func (v venue) sendHeaders() {
	const health = "GET /healthz" + version
	v.request(health+names(4500, ":\r\n"), "\r\n", 431)
	v.request(health+"\r\n"+health+names(950, ":\n"), names(3500, ":\n")+"\r\n", 200, 431)
	v.request(chunkedPut+"Trailer: "+names(4000, ",")+"\r\n"+names(190, ": "+text(60)+"\r\n")+"\r\n", "0\r\n"+names(600, ":\r\n")+"\r\n", 201)
}

func (v venue) list() {
	c := v.Client()
	for i := range 150 {
		must(v.t, c.Put(v.t.Context(), fmt.Sprintf("long/%01019d", i), nil))
	}
	v.request("GET /"+strings.Repeat("%01", 10_000)+version+"\r\nGET /v1/blocks?"+names(6000, "&")+version+"\r\nGET /v1/blocks"+version+"\r\n", "", 404, 400, 200)
}

func TestTheLimitHoldsWithEverythingOn(t *testing.T) {
	for name, visit := range map[string]func(venue){
		"uploads": venue.upload, "downloads": venue.download, "native": venue.speakNative, "headers": venue.sendHeaders, "listings": venue.list,
	} {
		t.Run(name, func(t *testing.T) {
			v := newVenue(t, certtest.New())
			v.fill()
			visit(v)
			v.Stop()
		})
	}
}

func TestTheLimitHoldsOnANodeWithEverythingOn(t *testing.T) {
	etcd, authority, dir := etcdtest.Start(t), certtest.New(), t.TempDir()
	ca := writeFile(t, dir+"/ca.pem", string(authority.Cert))
	var v venue
	for i := range 2 {
		v = newVenue(t, authority, "--etcd", etcd.URL, "--node", fmt.Sprint("n", i), "--replicas", "2", "--tls-ca", ca)
		defer v.Stop()
	}
	v.fill()
	v.upload()
	v.list()
}

func TestTheLimitHoldsWithManyProcessors(t *testing.T) {
	t.Setenv("GOMAXPROCS", "64")
	v := newVenue(t, certtest.New())
	v.fill()
	v.sendHeaders()
	v.list()
	v.Stop()
}

func TestMemoryComesBackAfterThousandsOfStalledUploads(t *testing.T) {
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--memory", fmt.Sprint(crowdMemory)))
	used := func() int64 { return blocktest.AnonymousMemory(d.PID()) }
	var conns []net.Conn
	for i := range 4000 {
		conn, err := net.Dial("tcp", strings.TrimPrefix(d.URL, "http://"))
		must(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "PUT /v1/blocks/", i, version, "Transfer-Encoding: chunked\r\n\r\nfffff\r\n", text(20_000))
		conns = append(conns, conn)
	}
	blocktest.Eventually(t, "the uploads take memory", func() bool { return used() > crowdMemory+allowance })
	time.Sleep(2 * time.Second) // for the heap's limit to give way
	t.Logf("%d MiB are in use", used()>>20)
	for _, conn := range conns {
		conn.Close()
	}
	start := time.Now()
	blocktest.Eventually(t, "the memory is back", func() bool { return used() < crowdMemory+allowance })
	t.Logf("it took %v", time.Since(start))
	d.Stop()
}
