package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/unixsock"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
)

// A Store is what the commands work on.
type Store interface {
	blockapi.Store
	Stats(context.Context) (blockd.Stats, error)
	Backup(ctx context.Context, dir string, options blockd.BackupOptions) (blockd.BackupReport, error)
}

type localStore struct{ *blockd.Store }

func (s localStore) Stats(context.Context) (blockd.Stats, error) { return s.Store.Stats(), nil }

// localMemory is a command's budget. It has no use for a cache, only for buffers.
const localMemory = 64 << 20

// A Target is a store: the one in Dirs or, if there are none, the daemon at Server.
type Target struct {
	Server string
	Client client.Options
	Dirs   []string
	Key    []byte
	// Create allows for directories that do not exist yet.
	Create bool
}

// With opens the target, calls fn and closes it, which saves a local store.
func (t Target) With(ctx context.Context, log *slog.Logger, fn func(Store) error) error {
	store, err := t.open(ctx, log)
	if err != nil {
		return err
	}
	err = fn(store)
	return errors.Join(err, store.Close())
}

func (t Target) open(ctx context.Context, log *slog.Logger) (Store, error) {
	if len(t.Dirs) == 0 {
		return client.Dial(ctx, t.Server, t.Client)
	}
	if !t.Create {
		if err := RequireStore(t.Dirs); err != nil {
			return nil, err
		}
	}
	store, err := blockd.Open(t.Dirs[0], blockd.Options{Memory: localMemory, ExtraDirs: t.Dirs[1:], Key: t.Key, Logger: log})
	if errors.Is(err, blockd.ErrLocked) {
		return nil, fmt.Errorf("%w; if that is a daemon, use --server", err)
	}
	if err != nil {
		return nil, err
	}
	backend.Of(store).Heap.Disable() // a command keeps no Go values
	opened := Store(localStore{store})
	name, node, err := cluster.NameOf(ctx, store)
	if name != "" {
		opened, err = openReplicas(ctx, store, t.Dirs[0], name, node)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return opened, nil
}

// RequireStore fails unless one of the directories has a store's files, so that a command
// that only means to use a store never makes one.
func RequireStore(dirs []string) error {
	for _, dir := range dirs {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		if slices.ContainsFunc(entries, isStoreFile) {
			return nil
		}
	}
	return fmt.Errorf("no store in %s", strings.Join(dirs, " or "))
}

func isStoreFile(e os.DirEntry) bool {
	return e.Name() == "STORE" || strings.HasSuffix(e.Name(), ".seg")
}

// OwnDirs returns the directories of the target's store, if that is on this machine.
// It returns none if the daemon keeps them to itself, as it does from an anonymous caller.
func (t Target) OwnDirs(ctx context.Context, store Store) (dirs []string) {
	if len(t.Dirs) == 0 && !isThisHost(t.Server) {
		return nil
	}
	stats, _ := store.Stats(ctx)
	for _, dir := range stats.Dirs {
		dirs = append(dirs, dir.Path)
	}
	return dirs
}

func isThisHost(server string) bool {
	server = strings.TrimSpace(server)
	if _, local := unixsock.PathOf(server); local {
		return true
	}
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	u, err := url.Parse(server)
	return err == nil && (strings.EqualFold(u.Hostname(), "localhost") || net.ParseIP(u.Hostname()).IsLoopback())
}
