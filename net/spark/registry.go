package spark

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/lockorder"
	"github.com/blockd/blockd/net/internal/keylock"
	"github.com/blockd/blockd/net/spark/internal/localdirs"
	"github.com/blockd/blockd/net/spark/internal/protocol"
)

const (
	recordPrefix  = backend.Kept + "spark/"
	recordVersion = 1
)

// A record is a registration as the store keeps it: JSON, in a hidden block.
type record struct {
	Version  int      `json:"version"`
	App      string   `json:"app"`
	Executor string   `json:"executor"`
	Dirs     []string `json:"dirs"`
	Subdirs  int32    `json:"subdirs"`
}

// recordID encodes the ids, because they may have slashes or control characters.
func recordID(app, executor string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return recordPrefix + encode([]byte(app)) + "/" + encode([]byte(executor))
}

// An executor is a registration in memory. It never changes: a repeat replaces it.
type executor struct {
	protocol.ExecutorDirs
	app    string
	layout *localdirs.Layout
	since  time.Time // when it was registered or loaded
	cost   int       // about the bytes of heap that it takes
}

type app struct {
	executors map[string]*executor
	used      atomic.Int64 // when the last request came, in Unix nanoseconds
}

// The registry is the table of executors. The store has it before memory does,
// and memory has it before the executor is told.
type registry struct {
	store *blockd.Store
	roots localdirs.Roots
	limit int

	// changing orders the changes of one executor, in the store and in memory
	// together. Those of others go on meanwhile, and share its sync.
	changing keylock.Set

	mu        lockorder.RWMutex // never held across I/O
	apps      map[string]*app
	executors int
	cost      int // of the executors, and of those that are being added
}

func (r *registry) newExecutor(rec record) (*executor, error) {
	layout, err := r.roots.Layout(rec.Dirs, rec.Subdirs)
	if err != nil {
		return nil, err
	}
	e := &executor{
		ExecutorDirs: protocol.ExecutorDirs{ID: rec.Executor, Dirs: rec.Dirs},
		app:          rec.App, layout: layout, since: time.Now(), cost: 512,
	}
	for _, text := range append([]string{rec.App, rec.Executor}, rec.Dirs...) {
		if text == "" || !utf8.ValidString(text) {
			return nil, refusef("%q is empty or not UTF-8", text)
		}
		e.cost += 2*len(text) + 64
	}
	return e, nil
}

func (r *registry) load(ctx context.Context, log *slog.Logger) error {
	ctx = backend.Inside(ctx)
	for info, err := range r.store.List(ctx, recordPrefix) {
		if err != nil {
			return err
		}
		var rec record
		err = r.store.View(ctx, info.ID, func(b []byte) error { return json.Unmarshal(b, &rec) })
		switch {
		case errors.Is(err, blockd.ErrCorrupt):
			log.Error("the registration of a Spark executor is lost", "error", err)
			continue
		case err != nil:
			return fmt.Errorf("read a registration: %w", err)
		case rec.Version != recordVersion:
			return fmt.Errorf("a registration has version %d, and this program knows only %d", rec.Version, recordVersion)
		}
		e, err := r.newExecutor(rec)
		if err != nil {
			return fmt.Errorf("read a registration: %w", err)
		}
		r.cost += e.cost
		r.publish(e)
	}
	return nil
}

// add returns when the registration would survive a power cut.
func (r *registry) add(ctx context.Context, rec record) error {
	e, err := r.newExecutor(rec)
	if err != nil {
		return err
	}
	if err := e.layout.Check(); err != nil {
		return err
	}
	encoded, err := json.Marshal(rec)
	if err != nil {
		return err
	}
	id := recordID(e.app, e.ID)
	unlock := r.changing.Lock(id)
	defer unlock()
	if fits := r.charge(e.cost); !fits {
		return fmt.Errorf("registrations have filled their %d bytes: remove applications that have ended", r.limit)
	}
	if err := r.store.Put(backend.Inside(ctx), id, encoded, blockd.Durable()); err != nil {
		r.charge(-e.cost)
		return errors.New(err.Error()) // whatever errno is in it, it is not the client's fault
	}
	r.publish(e)
	return nil
}

// charge adds to the registry's cost, unless that would exceed its limit.
func (r *registry) charge(cost int) (fits bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cost >= 0 && r.cost+cost > r.limit {
		return false
	}
	r.cost += cost
	return true
}

// publish takes an executor that has been charged for.
func (r *registry) publish(e *executor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.apps[e.app]
	if a == nil {
		a = &app{executors: map[string]*executor{}}
		r.apps[e.app] = a
	}
	if old := a.executors[e.ID]; old != nil {
		r.cost -= old.cost
	} else {
		r.executors++
	}
	a.executors[e.ID] = e
	a.used.Store(e.since.UnixNano())
}

// forget removes e, unless its executor has registered again.
func (r *registry) forget(ctx context.Context, e *executor) error {
	id := recordID(e.app, e.ID)
	unlock := r.changing.Lock(id)
	defer unlock()
	r.mu.RLock()
	a := r.apps[e.app]
	current := a != nil && a.executors[e.ID] == e
	r.mu.RUnlock()
	if !current {
		return nil
	}
	if err := r.store.Delete(backend.Inside(ctx), id); err != nil && !errors.Is(err, blockd.ErrNotFound) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.executors--
	r.cost -= e.cost
	delete(a.executors, e.ID)
	if len(a.executors) == 0 {
		delete(r.apps, e.app)
	}
	return nil
}

// use returns the executor that a request names, and notes that its application is alive.
func (r *registry) use(t protocol.Target, now time.Time) (*executor, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if a := r.apps[string(t.App)]; a != nil {
		a.used.Store(now.UnixNano())
		if e := a.executors[string(t.Executor)]; e != nil {
			return e, nil
		}
	}
	return nil, refusef("executor %q of application %q is not registered", t.Executor, t.App)
}

// touch notes that an application was alive at the given time.
func (r *registry) touch(id string, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a := r.apps[id]; a != nil {
		a.used.Store(max(a.used.Load(), at.UnixNano()))
	}
}

func (r *registry) appIDs() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.apps))
}

// app returns no executors for an id that is not registered.
func (r *registry) app(id string) (executors []*executor, used time.Time) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if a := r.apps[id]; a != nil {
		return slices.Collect(maps.Values(a.executors)), time.Unix(0, a.used.Load())
	}
	return nil, used
}

func (r *registry) size() (apps, executors int64) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return int64(len(r.apps)), int64(r.executors)
}
