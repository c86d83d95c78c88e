package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/bench/harness"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/net/auth"
	"github.com/blockd/blockd/net/client"
)

func init() {
	var cases []harness.Case
	for _, c := range bySize(guardedReads, goal{size: 4 * kib}, goal{size: mib}) {
		c.Targets = nil
		for _, name := range []string{"token", "tls", "encrypted"} {
			c.Targets = append(c.Targets, harness.Target{Of: name, Against: "plain"})
		}
		cases = append(cases, c)
	}
	harness.Register(harness.Suite{Name: "security", About: "64 callers read disk blocks from a daemon, with one protection each", Cases: cases})
	harness.Register(harness.Suite{
		Name: "cipher", About: "the work of spill and read, with a key over without",
		Cases: append(withAndWithoutKey("spill", spillingPuts), withAndWithoutKey("read", randomReads)...),
	})
}

var ciphered = []engine{{"encrypted", func(o storeOptions) (store, error) {
	o.Key = make([]byte, blockd.KeySize)
	return openBlockd(o)
}}, engines[0]}

func withAndWithoutKey(name string, work func(*harness.Env, int, []engine) (contenders, error)) []harness.Case {
	cases := bySize(among(ciphered, work), goal{size: 4 * kib}, goal{size: mib})
	for i := range cases {
		cases[i].Name = name + "-" + cases[i].Name
	}
	return cases
}

// onDisk is a client whose blocks stay out of the daemon's memory.
type onDisk struct{ blockdClient }

func (c onDisk) Put(id string, data []byte) error {
	return c.Client.Put(context.Background(), id, data, blockd.WithLevel(blockd.DiskOnly))
}

func guardedReads(env *harness.Env, size int) (cs contenders, _ error) {
	dir, err := env.TempDir()
	if err != nil {
		return nil, err
	}
	authority, secret := certtest.New(), make([]byte, blockd.KeySize)
	pair := authority.Issue("daemon")
	rand.Read(secret)
	users, cert, certKey, key := filepath.Join(dir, "users"), filepath.Join(dir, "cert"), filepath.Join(dir, "cert-key"), filepath.Join(dir, "key")
	token, err := auth.AddUser(users, auth.User{Name: "bench", Grant: auth.Grant{Modify: []string{""}}})
	if err = errors.Join(err, os.WriteFile(cert, pair.Cert, 0o600), os.WriteFile(certKey, pair.Key, 0o600),
		os.WriteFile(key, hex.AppendEncode(nil, secret), 0o600)); err != nil {
		return nil, err
	}
	ids := blockIDs(env.Scaled(128*mib, 2*size) / size)
	for _, v := range []struct {
		name, scheme string
		options      client.Options
		flags        []string
	}{
		{name: "plain"},
		{name: "token", options: client.Options{Token: token}, flags: []string{"--users", users}},
		{"tls", "https://", client.Options{TLS: authority.Config("")}, []string{"--tls-cert", cert, "--tls-key", certKey}},
		{name: "encrypted", flags: []string{"--key-file", key}},
	} {
		c, err := remote{v.name, func(env *harness.Env) (*harness.Server, cache, error) {
			server, err := env.StartBlockd(append(v.flags, "--memory", "128m")...)
			if err != nil {
				return nil, nil, err
			}
			c, err := dialBlockd(env, v.scheme+server.Addr, v.options)
			return server, onDisk{c}, err
		}}.contender(env, ids, size, manyCallers)
		if err != nil {
			return nil, err
		}
		cs = append(cs, c)
	}
	return cs, nil
}
