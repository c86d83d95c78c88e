package diagnosis

import (
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/blockd/blockd"
)

const (
	// lull is how long a count has to stand still for its trouble to be over.
	lull = time.Minute
	// logEvery is how often evictions are logged while they go on.
	logEvery = time.Minute
)

// A Watch follows a store's counts, and so knows which troubles are going on. The zero value
// is ready, and safe for concurrent use.
type Watch struct {
	mu        sync.Mutex
	evictions episode
	refusals  episode
	quotas    map[string]episode // their refusals, by prefix
	logged    int64              // the count of evictions that the log has been told of
	loggedAt  time.Time
}

// An episode is the latest run of events that had no lull between them.
type episode struct {
	total, before int64 // the count now, and when the run began
	began, last   time.Time
}

func (e *episode) observe(total int64, now time.Time) {
	if total <= e.total {
		return
	}
	if !e.goesOn(now) {
		e.before, e.began = e.total, now
	}
	e.total, e.last = total, now
}

func (e *episode) goesOn(now time.Time) bool { return now.Sub(e.last) < lull }

// sum says how many events there were, as in "3 blocks in the last 5 minutes".
func (e *episode) sum(noun string, now time.Time) string {
	span := "minute"
	if minutes := int64(now.Sub(e.began)/time.Minute) + 1; minutes > 1 {
		span = Count(minutes, "minute")
	}
	return fmt.Sprintf("%s in the last %s", Count(e.total-e.before, noun), span)
}

// Observe takes a store's figures, which it needs about once a second, and logs evictions.
func (w *Watch) Observe(s blockd.Stats, now time.Time, log *slog.Logger) {
	var evicted int64
	w.mu.Lock()
	w.observe(s, now)
	if s.Evicted > w.logged && now.Sub(w.loggedAt) >= logEvery {
		evicted, w.logged, w.loggedAt = s.Evicted-w.logged, s.Evicted, now
	}
	w.mu.Unlock()
	if evicted > 0 {
		log.Info("evicted blocks to make room", "blocks", evicted, "total", s.Evicted, "disk_used", size(s.DiskUsed))
	}
}

func (w *Watch) observe(s blockd.Stats, now time.Time) {
	w.evictions.observe(s.Evicted, now)
	w.refusals.observe(s.Refused, now)
	quotas := make(map[string]episode, len(s.Quotas))
	for _, q := range s.Quotas {
		refusals := w.quotas[q.Prefix]
		refusals.observe(q.Refused, now)
		quotas[q.Prefix] = refusals
	}
	w.quotas = quotas
}

// Problems is [Of], with the troubles that are going on.
func (w *Watch) Problems(s blockd.Stats, now time.Time) []Problem {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.observe(s, now)
	return w.problems(s, now)
}

func (w *Watch) problems(s blockd.Stats, now time.Time) []Problem {
	problems := append(faults(s), ofDisk(s, w.refusals, now)...)
	for _, q := range s.Quotas {
		problems = append(problems, ofQuota(q, w.quotas[q.Prefix], now)...)
	}
	if w.evictions.goesOn(now) {
		problems = append(problems, Problem{
			Notice, "The coldest blocks are being evicted to make room: " + w.evictions.sum("block", now) + ".",
			"That is normal for a cache. If too many reads miss, give it more room.",
		})
	}
	Sort(problems)
	return problems
}

func size(n int64) string { return humanize.IBytes(uint64(n)) }
