package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

// An nginx is one way to set nginx up. Which is the fastest depends on the size.
type nginx struct {
	name       string
	congestion string // blockd picks Reno on loopback, so nginx gets it too
	settings   string
}

var (
	nginxForReads = []nginx{
		{"nginx", "reno", ""}, {"nginx-nopush", "reno", "tcp_nopush on;"},
		{"nginx-copying", "reno", "sendfile off; output_buffers 2 256k;"}, {"nginx-default", "", ""},
	}
	nginxForTLS = []nginx{
		{"nginx", "reno", ""}, {"nginx-buffered", "reno", "ssl_buffer_size 256k; output_buffers 2 256k;"},
	}
	nginxForPuts = []nginx{
		{"nginx", "reno", "client_body_buffer_size 128k;"}, {"nginx-buffered", "reno", "client_body_buffer_size 2m;"},
	}
)

const nginxConfig = `daemon off;
user %s;
worker_processes auto;
worker_rlimit_nofile 16384;
pid nginx.pid;
events {}
http {
	access_log off;
	sendfile on;
	sendfile_max_chunk 0;
	keepalive_requests 1000000000;
	open_file_cache max=8192 inactive=1h;
	open_file_cache_valid 1h;
	client_max_body_size 0;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	server {
		%s
		listen %s%s;
		location /v1/blocks/ { alias "%s/"; dav_methods PUT; }
	}
}
`

// nginxTLS has the cipher that Go picks on a processor with AES instructions.
const nginxTLS = ` ssl;
		ssl_certificate "%s"; ssl_certificate_key "%s";
		ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256`

// start serves a site. nginx has no setting for congestion control, but it takes over
// a listening socket that has one.
func (n nginx) start(env *harness.Env, s site) (*harness.Server, error) {
	socket, addr, err := listen(n.congestion)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	me, err := user.Current()
	if err != nil {
		return nil, err
	}
	dir, err := env.TempDir()
	if err != nil {
		return nil, err
	}
	var secure string
	if s.Cert != "" {
		secure = fmt.Sprintf(nginxTLS, s.Cert, s.Key)
	}
	config := fmt.Appendf(nil, nginxConfig, me.Username, n.settings, addr, secure, s.Root)
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), config, 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command("nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	cmd.ExtraFiles, cmd.Env = []*os.File{socket}, append(os.Environ(), "NGINX=3;")
	return env.StartServer(addr, cmd)
}

// listen returns a listening socket on loopback. One from package net would
// turn blocking as it is handed to a child.
func listen(congestion string) (socket *os.File, addr string, err error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, "", err
	}
	if congestion != "" {
		err = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, congestion)
	}
	err = errors.Join(err, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, 511))
	bound, nameErr := unix.Getsockname(fd)
	if err = errors.Join(err, nameErr); err != nil {
		return nil, "", errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "listener"), fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port), nil
}
