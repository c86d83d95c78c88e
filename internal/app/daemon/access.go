package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/internal/sockopt"
	"github.com/blockd/blockd/net/auth"
)

// reloadEvery is how often the files of Access are looked at.
const reloadEvery = 500 * time.Millisecond

// Access names the files that say who may connect. Any may be empty.
type Access struct {
	Users, Cert, Key, ClientCA string
	// Insecure allows for listening beyond loopback without authentication.
	Insecure bool
}

// A watched value comes from files, and follows their changes.
type watched[T auth.Rules | tls.Config] struct {
	what    string
	paths   []string
	load    func() (*T, error)
	seen    []os.FileInfo
	current atomic.Pointer[T]
}

func (w *watched[T]) refresh() (changed bool, err error) {
	now := make([]os.FileInfo, len(w.paths))
	for i, path := range w.paths {
		now[i], _ = os.Stat(path) // load says what is wrong
	}
	if slices.EqualFunc(w.seen, now, func(a, b os.FileInfo) bool {
		return a == nil && b == nil || os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
	}) {
		return false, nil
	}
	w.seen = now
	value, err := w.load()
	if err == nil {
		w.current.Store(value)
	}
	return true, err
}

func (w *watched[T]) follow(ctx context.Context, log *slog.Logger) {
	for tick := time.Tick(reloadEvery); w != nil; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if changed, err := w.refresh(); err != nil {
			log.Error("cannot reload; keeping what was there", "what", w.what, "error", err)
		} else if changed {
			log.Info("reloaded", "what", w.what)
		}
	}
}

// guard is Access, loaded. Either part may be nil.
type guard struct {
	rules *watched[auth.Rules]
	tls   *watched[tls.Config]
}

func (a Access) load() (g guard, err error) {
	if a.Users != "" {
		g.rules = &watched[auth.Rules]{what: "users", paths: []string{a.Users}, load: func() (*auth.Rules, error) { return auth.Load(a.Users) }}
		_, err = g.rules.refresh()
	}
	if a.Cert != "" && err == nil {
		g.tls = &watched[tls.Config]{what: "certificates", paths: []string{a.Cert, a.Key, a.ClientCA}, load: a.loadTLS}
		_, err = g.tls.refresh()
	}
	return g, err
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

// listen takes a port, unless that would open it to strangers unasked. It looks at
// the address first, so that no such port is open even for a moment.
func (a Access) listen(flag, address string, authenticated bool, remedy string, log *slog.Logger) (_ net.Listener, exposed bool, _ error) {
	if address == "" { // that would be every interface
		return nil, false, errors.New("the address to listen on is empty: use one such as 127.0.0.1:7070")
	}
	resolved, err := net.ResolveTCPAddr("tcp", strings.TrimSpace(address))
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", flag, err)
	}
	if exposed = !resolved.IP.IsLoopback(); exposed && !authenticated {
		if !a.Insecure {
			return nil, true, fmt.Errorf("%s %s is beyond loopback, where anybody could read and delete data: give %s, or else --insecure", flag, address, remedy)
		}
		log.Warn("listening beyond loopback without authentication: whoever can connect may read and delete data", "address", address)
	}
	l, err := net.ListenTCP("tcp", resolved)
	if err != nil {
		return nil, exposed, fmt.Errorf("%s: %w", flag, err)
	}
	sockopt.TuneListener(l) // callers connect long before it is served
	return l, exposed, nil
}
