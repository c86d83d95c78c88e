package daemon

import (
	"crypto/tls"
	"fmt"

	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/net/auth"
)

// Access names the files that say who may connect. Any may be empty.
type Access struct {
	Users, Cert, Key, ClientCA string
	// Insecure allows for listening beyond loopback without authentication.
	Insecure bool
}

// A guard holds what the files of Access say. A part is nil if its files were not named.
type guard struct {
	rules       *watched[auth.Rules]
	tls         *watched[tls.Config]
	sparkSecret *watched[[]byte]
}

func (a Access) load() (guard, error) {
	var g guard
	if a.Users != "" {
		g.rules = &watched[auth.Rules]{what: "users", paths: []string{a.Users}, load: func() (*auth.Rules, error) { return auth.Load(a.Users) }}
		if _, err := g.rules.refresh(); err != nil {
			return guard{}, err
		}
	}
	if a.Cert != "" {
		g.tls = &watched[tls.Config]{what: "certificates", paths: []string{a.Cert, a.Key, a.ClientCA}, load: a.loadTLS}
		if _, err := g.tls.refresh(); err != nil {
			return guard{}, err
		}
	}
	return g, nil
}

func (a Access) loadTLS() (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(a.Cert, a.Key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	c := &tls.Config{Certificates: []tls.Certificate{pair}}
	if a.ClientCA != "" {
		c.ClientAuth = tls.VerifyClientCertIfGiven
		if c.ClientCAs, err = config.ReadAuthorities(a.ClientCA); err != nil {
			return nil, fmt.Errorf("--tls-client-ca: %w", err)
		}
	}
	return c, nil
}

func (g guard) currentRules() func() *auth.Rules {
	if g.rules == nil {
		return nil
	}
	return g.rules.current.Load
}

// serverTLS asks for client certificates, if there is an authority for them.
func (g guard) serverTLS() *tls.Config {
	if g.tls == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return g.tls.current.Load(), nil }}
}

func (g guard) sparkTLS() *tls.Config {
	if g.tls == nil {
		return nil
	}
	return &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return &g.tls.current.Load().Certificates[0], nil
	}}
}
