package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
)

// An upload is a put by a client that, like Gradle, reads only when it has sent everything.
type upload struct {
	token, agent string
	size         int
	chunked      bool
}

func (u upload) to(t *testing.T, d *daemontest.Daemon) (status int) {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(d.URL, "http://"))
	must(t, err)
	defer conn.Close()
	request, err := http.NewRequest(http.MethodPut, d.URL+"/v1/blocks/a", bytes.NewReader(make([]byte, u.size)))
	must(t, err)
	request.Header.Set("Authorization", "Bearer "+u.token)
	request.Header.Set("User-Agent", u.agent)
	if u.chunked {
		request.ContentLength = -1
	}
	must(t, request.Write(conn))
	reply, err := http.ReadResponse(bufio.NewReader(conn), request)
	must(t, err)
	defer reply.Body.Close()
	return reply.StatusCode
}

func TestRefusedUploadsHearWhy(t *testing.T) {
	const most, large, gradle = 1 << 20, 14 << 20, "Gradle/9.3.1 (Linux;6.1;amd64)"
	dir := t.TempDir()
	users, secret := dir+"/users.toml", writeFile(t, dir+"/secret", "a secret\n")
	writer, reader := addUser(t, users, "ci", "--modify", ""), addUser(t, users, "reader", "--view", "")
	serve := func(t *testing.T, env []string, args ...string) *daemontest.Daemon {
		cmd := daemontest.Serve(t, t.TempDir(), append(args, "--users", users, "--memory", "32m")...)
		cmd.Env = append(cmd.Env, env...)
		return daemontest.Start(t, cmd)
	}
	for name, start := range map[string]func(*testing.T) *daemontest.Daemon{
		"alone": func(t *testing.T) *daemontest.Daemon { return serve(t, nil, "--max-block-size", "1m") },
		"cluster": func(t *testing.T) *daemontest.Daemon {
			join := []string{"--etcd", etcdtest.Start(t).URL, "--replicas", "2", "--cluster-secret-file", secret}
			serve(t, []string{"BLOCKD_MAX_BLOCK_SIZE=1m"}, append(join, "--node", "n0")...)
			return serve(t, nil, append(join, "--node", "n1", "--config", writeFile(t, dir+"/blockd.toml", `max-block-size = "1m"`))...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			if status := (upload{writer, "", most, true}).to(t, d); status != 201 {
				t.Fatalf("a block of the largest size: %d", status)
			}
			for u, want := range map[upload]int{
				{"stranger", gradle, large, false}: 401, {reader, gradle, large, false}: 403,
				{writer, gradle, large, false}: 413, {writer, "", large, true}: 507,
				{writer, "", most + 1, false}: 507, {writer, "", most + 1, true}: 507,
			} {
				if status := u.to(t, d); status != want {
					t.Errorf("%s: %d, want %d", fmt.Sprint(u.agent, u.size, u.chunked), status, want)
				}
			}

			d.Options.Token = writer
			c := d.Client()
			blocktest.WantError(t, c.Put(t.Context(), "a", make([]byte, most+1)), blockd.ErrDiskFull)
			w, err := c.Create(t.Context(), "a")
			must(t, err)
			defer w.Close()
			_, err = w.Write(make([]byte, large))
			blocktest.WantError(t, err, blockd.ErrDiskFull)
			if info, err := c.Stat(t.Context(), "a"); err != nil || info.Size != most {
				t.Errorf("the first block: %+v, %v", info, err)
			}
		})
	}
}
