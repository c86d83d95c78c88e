package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"

	"golang.org/x/sync/errgroup"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/net/server"
	"github.com/blockd/blockd/net/spark"
)

// Spark is the daemon's shuffle service. The zero value is none.
type Spark struct {
	Listen  string
	Options spark.Options
	// SecretFile, unless empty, is followed as the files of Access are.
	SecretFile config.Path
	// Plain keeps the daemon's TLS off Spark's port.
	Plain bool

	listener net.Listener
	service  *sparkService
}

// loadSecret returns nil if there is no file.
func (s *Spark) loadSecret(log *slog.Logger) (*watched[[]byte], error) {
	if s.SecretFile == "" {
		return nil, nil
	}
	w := &watched[[]byte]{what: "Spark's secret", paths: []string{string(s.SecretFile)}, load: func() (*[]byte, error) {
		secret, err := s.SecretFile.Secret(log)
		if err != nil {
			return nil, fmt.Errorf("--spark-secret-file: %w", err)
		}
		return &secret, nil
	}}
	s.Options.CurrentSecret = func() []byte { return *w.current.Load() }
	_, err := w.refresh()
	return w, err
}

func (s *Spark) listen(access Access, g guard, log *slog.Logger) (err error) {
	if s.Listen == "" {
		return nil
	}
	if !s.Plain {
		s.Options.TLS = g.sparkTLS()
	}
	s.listener, _, err = access.listen("--spark-listen", s.Listen, s.SecretFile != "", "--spark-secret-file", log)
	return err
}

func (s *Spark) close() {
	if s.listener != nil {
		s.listener.Close()
	}
}

// serveBeside runs the shuffle service beside serve, which serves the main port, until
// either fails or ctx ends.
func (s *Spark) serveBeside(ctx context.Context, store *blockd.Store, log *slog.Logger, serve func(context.Context, server.Extension) error) error {
	if s.listener == nil {
		return serve(ctx, sparkExtension(nil))
	}
	s.Options.Logger = log
	service, err := spark.New(context.WithoutCancel(ctx), store, s.Options)
	if err != nil {
		return err
	}
	log.Info("serving Spark", "address", s.listener.Addr(), "dirs", s.Options.Dirs, "executors", service.Stats().Executors,
		"secret", s.SecretFile != "", "tls", s.Options.TLS != nil)
	s.service = &sparkService{Service: service, port: s.describePort(), inCluster: s.Options.InCluster}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return service.Serve(ctx, s.listener) })
	group.Go(func() error { return serve(ctx, sparkExtension(s.service)) })
	return group.Wait()
}
