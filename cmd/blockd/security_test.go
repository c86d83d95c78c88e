package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

func addUser(t *testing.T, file string, args ...string) (token string) {
	r := as(t, "--users", file).ok("", append([]string{"user", "add"}, args...)...)
	if len(strings.Fields(r.Stdout)) != 1 || r.Stderr != "" {
		t.Fatalf("%+v", r)
	}
	return strings.TrimSpace(r.Stdout)
}

// pemFiles writes a new certificate for a name, and returns its two paths.
func pemFiles(t *testing.T, dir string, authority *certtest.Authority, name string) (cert, key string) {
	pair := authority.Issue(name)
	return writeFile(t, filepath.Join(dir, name+".pem"), string(pair.Cert)), writeFile(t, filepath.Join(dir, name+".key"), string(pair.Key))
}

func TestUsersComeAndGoWithoutARestart(t *testing.T) {
	users := filepath.Join(t.TempDir(), "users.toml")
	ci := addUser(t, users, "ci", "--modify", "a,b/", "--view", "")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", users))
	as(t, "--server", d.URL).fails(1, "takes a token", "ls")
	as(t, "--server", d.URL, "--token", ci).ok("x", "put", "a,b/1")
	as(t, "--server", d.URL, "--token", ci).fails(1, `user "ci" may not modify "a"`, "put", "a")
	d.Options.Token = ci
	open := d.Client()

	root := user{t, []string{"--server", d.URL}, []string{"BLOCKD_TOKEN=" + addUser(t, users, "root", "--admin") + "\r\n"}}
	as(t, "--users", users).prints("ci  modify [\"a,b/\"]  view [\"\"]\nroot  admin\n", "user", "list")
	as(t, "--users", users).ok("", "user", "remove", "ci")
	blocktest.Eventually(t, "the user is gone", func() bool { return open.Sync(t.Context()) != nil })
	blocktest.WantError(t, open.Sync(t.Context()), blockd.ErrDenied)

	info, err := os.Stat(users)
	must(t, err)
	writeFile(t, users, "[users.root\n")
	blocktest.Eventually(t, "the daemon complains", func() bool { return strings.Contains(d.Log(), "line 1") })
	if root.prints("a,b/1\n", "ls"); strings.Contains(d.Log(), "blockd_") || info.Mode() != 0o600 {
		t.Errorf("the file had mode %v, or a token is in the log", info.Mode())
	}
}

func TestCertificatesAreVerifiedAndReloaded(t *testing.T) {
	dir, first, second := t.TempDir(), certtest.New(), certtest.New()
	cert, key := pemFiles(t, dir, first, "server")
	ca, users := writeFile(t, dir+"/ca.pem", string(first.Cert)), dir+"/users.toml"
	addUser(t, users, "ci", "--modify", "")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", users, "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ca))
	ciCert, ciKey := pemFiles(t, dir, first, "ci")
	ci := as(t, "--server", d.URL, "--client-cert", ciCert, "--client-key", ciKey)
	ci.fails(1, "unknown authority", "ls")
	ci.ok("", "ls", "--tls-ca", ca)

	pemFiles(t, dir, second, "server")
	secondCA := writeFile(t, dir+"/second.pem", string(second.Cert))
	blocktest.Eventually(t, "the new certificate is served", func() bool { return ci.run("", "ls", "--tls-ca", secondCA).Code == 0 })
}

// The address is one for documentation, so that it cannot be bound.
func TestBeyondLoopbackTakesAuthenticationOrAnExplicitChoice(t *testing.T) {
	dir := t.TempDir()
	operator := as(t, "--dir", dir+"/store")
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0"} {
		operator.fails(1, "--users, or else --insecure", "serve", "--listen", address)
		operator.fails(1, "--spark-secret-file, or else", "serve", "--listen", "127.0.0.1:0", "--spark-listen", address, "--spark-dirs", dir)
	}
	operator.fails(2, "name is empty", "serve", "--users", "")
	if r := operator.run("", "serve", "--listen", "192.0.2.1:0", "--insecure"); !strings.Contains(r.Stderr, "WARN") || !strings.Contains(r.Stderr, "bind") {
		t.Errorf("%+v", r)
	}
}

func TestKeyFilesAndRekey(t *testing.T) {
	dir, raw := t.TempDir(), blocktest.Data(1, blockd.KeySize)
	with := func(content string) user {
		return as(t, "--dir", dir+"/store", "--key-file", writeFile(t, t.TempDir()+"/key", content))
	}
	with(string(raw)).ok("hello", "put", "a")
	for _, format := range []string{"%x", "%X\n", "\ufeff %x\r\n", "% x"} {
		with(fmt.Sprintf(format, raw)).prints("hello", "get", "a")
	}
	with(fmt.Sprintf("%x", raw[1:])).fails(1, "neither 64 hex digits", "ls")
	as(t, "--dir", dir+"/store").fails(1, "no key is given", "serve", "--listen", "127.0.0.1:0")

	next := strings.Repeat("ab", blockd.KeySize)
	exposed := writeFile(t, dir+"/next", next)
	must(t, os.Chmod(exposed, 0o644))
	if r := with(string(raw)).ok("", "rekey", "--new-key-file", exposed); !strings.Contains(r.Stderr, "can read a secret file") {
		t.Errorf("%+v", r)
	}
	with(string(raw)).fails(1, "wrong encryption key", "check")
	with(next).prints("hello", "get", "a")
	paths, _ := filepath.Glob(dir + "/store/*")
	for _, path := range append(paths, dir+"/store") {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("%s is not private: %v", path, err)
		}
	}
}

func TestRotatingATokenWithAndWithoutAGap(t *testing.T) {
	users := filepath.Join(t.TempDir(), "users.toml")
	first, bystander := addUser(t, users, "ci", "--view", ""), addUser(t, users, "other")
	d := daemontest.Start(t, daemontest.Serve(t, t.TempDir(), "--users", users))
	rotate := func(args ...string) string {
		return strings.TrimSpace(as(t, args...).ok("", "user", "rotate", "ci", "--users", users).Stdout)
	}
	becomes := func(want string, tokens ...string) {
		t.Helper()
		blocktest.Eventually(t, "the tokens get "+want, func() bool {
			var got []int
			for _, token := range append(tokens, bystander) {
				status, _ := ask(t, d, token, "GET", "/v1/status")
				got = append(got, status)
			}
			return fmt.Sprint(got) == want
		})
	}
	second := rotate()
	becomes("[401 200 200]", first, second)
	third := rotate("--keep-old")
	becomes("[200 200 200]", second, third)
	if printed := rotate("--drop-old"); printed != "" {
		t.Errorf("--drop-old printed %q", printed)
	}
	becomes("[401 200 200]", second, third)
	as(t, "--users", users).fails(1, `no user "nobody"`, "user", "rotate", "nobody")
}
