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
	// saveTimeout is well under the five seconds that an executor waits for its answer.
	saveTimeout = 3 * time.Second
)

// A record is a registration as the store keeps it: JSON, in a hidden block.
type record struct {
	Version  int      `json:"version"`
	App      string   `json:"app"`
	Executor string   `json:"executor"`
	Dirs     []string `json:"dirs"`
	Subdirs  int32    `json:"subdirs"`
	// Former are directories of the executor's earlier registrations, which may still
	// have files to clean up.
	Former []string `json:"former,omitempty"`
}

// recordID encodes the ids, because they may have slashes or control characters.
func recordID(app, executor string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return recordPrefix + encode([]byte(app)) + "/" + encode([]byte(executor))
}

// An executor is a registration in memory. But for unsaved it never changes: a repeat
// replaces it.
type executor struct {
	protocol.ExecutorDirs
	record record
	// layout is where its files are served from, and footprint also has its former directories.
	layout, footprint *localdirs.Layout

	since   time.Time // when it was registered or loaded
	cost    int       // about the bytes of heap that it takes
	unsaved atomic.Bool
}

type app struct {
	executors map[string]*executor
	used      atomic.Int64 // when the last request came, in Unix nanoseconds
}

// The registry is the table of executors. Unless the store is full or failing, it
// has an executor before memory does, and memory has it before the executor is told.
type registry struct {
	store *blockd.Store
	roots localdirs.Roots
	limit int
	log   *slog.Logger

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
	all := slices.Concat(rec.Dirs, rec.Former)
	footprint, err := r.roots.Layout(all, rec.Subdirs)
	if err != nil {
		return nil, err
	}
	e := &executor{
		ExecutorDirs: protocol.ExecutorDirs{ID: rec.Executor, Dirs: rec.Dirs},
		record:       rec, layout: layout, footprint: footprint, since: time.Now(), cost: 512,
	}
	for _, text := range append(all, rec.App, rec.Executor) {
		if text == "" || !utf8.ValidString(text) {
			return nil, refusef("%q is empty or not UTF-8", text)
		}
		e.cost += 2*len(text) + 64
	}
	return e, nil
}

func (r *registry) load(ctx context.Context) error {
	ctx = backend.Inside(ctx)
	for info, err := range r.store.List(ctx, recordPrefix) {
		if err != nil {
			return err
		}
		var rec record
		err = r.store.View(ctx, info.ID, func(b []byte) error { return json.Unmarshal(b, &rec) })
		switch {
		case errors.Is(err, blockd.ErrCorrupt):
			r.log.Error("the registration of a Spark executor is lost", "error", err)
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

// add returns when the registration would survive a power cut. If the store cannot take
// it, it is kept in memory for saveAgain, because an executor that is refused exits.
func (r *registry) add(ctx context.Context, rec record) error {
	var unsaved error
	defer func() { // once the lock is let go
		if unsaved != nil {
			r.log.Error("cannot save the registration of a Spark executor yet, so a restart would forget it",
				"app", rec.App, "executor", rec.Executor, "error", unsaved)
		}
	}()
	unlock := r.changing.Lock(recordID(rec.App, rec.Executor))
	defer unlock()
	rec.Former = r.leftBehind(rec)
	e, err := r.newExecutor(rec)
	if err != nil {
		return err
	}
	if err := e.layout.Check(); err != nil {
		return err
	}
	if fits := r.charge(e.cost); !fits {
		return fmt.Errorf("registrations have filled their %d bytes: remove applications that have ended", r.limit)
	}
	err = r.save(ctx, e)
	if err != nil && (ctx.Err() != nil || errors.Is(err, blockd.ErrClosed)) { // the next daemon may do better
		r.charge(-e.cost)
		return errors.New(err.Error()) // whatever errno is in it, it is not the client's fault
	}
	unsaved = err
	r.publish(e)
	return nil
}

// leftBehind returns the directories that an executor has registered before, and that
// still exist although rec does not name them.
func (r *registry) leftBehind(rec record) []string {
	old := r.find(rec)
	if old == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Concat(old.record.Former, old.record.Dirs), func(dir string) bool {
		layout, err := r.roots.Layout([]string{dir}, 1)
		return err != nil || slices.Contains(rec.Dirs, dir) || layout.Gone()
	})
}

func (r *registry) save(ctx context.Context, e *executor) error {
	encoded, err := json.Marshal(e.record)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(backend.Inside(ctx), saveTimeout)
	defer cancel()
	err = r.store.Put(ctx, recordID(e.record.App, e.ID), encoded, blockd.Durable())
	e.unsaved.Store(err != nil)
	return err
}

// saveAgain saves e if that has failed so far, unless it has been replaced or forgotten.
func (r *registry) saveAgain(ctx context.Context, e *executor) error {
	if !e.unsaved.Load() {
		return nil
	}
	unlock := r.changing.Lock(recordID(e.record.App, e.ID))
	defer unlock()
	if r.find(e.record) != e {
		return nil
	}
	return r.save(ctx, e)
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
	a := r.apps[e.record.App]
	if a == nil {
		a = &app{executors: map[string]*executor{}}
		r.apps[e.record.App] = a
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
	id := recordID(e.record.App, e.ID)
	unlock := r.changing.Lock(id)
	defer unlock()
	if r.find(e.record) != e {
		return nil
	}
	if err := r.store.Delete(backend.Inside(ctx), id); err != nil && !errors.Is(err, blockd.ErrNotFound) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.executors--
	r.cost -= e.cost
	a := r.apps[e.record.App]
	delete(a.executors, e.ID)
	if len(a.executors) == 0 {
		delete(r.apps, e.record.App)
	}
	return nil
}

// find returns the present registration of the executor that rec is about, or nil.
func (r *registry) find(rec record) *executor {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if a := r.apps[rec.App]; a != nil {
		return a.executors[rec.Executor]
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
