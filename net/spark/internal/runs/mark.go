package runs

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/blockd/blockd"
)

// Version is that of marks, of outputs, and of what a daemon tells the plugin.
const Version = 1

const (
	namePrefix  = "blockd-"
	nameDigits  = 32
	markPrefix  = "spark/runs/"
	pulseSuffix = "/pulse"
	maxMark     = 4 << 10
	// maxMarked bounds the cache of runs that are known to have a mark.
	maxMarked = 1024
)

// IsName reports whether s has the form of a run's name.
func IsName[T string | []byte](s T) bool {
	if len(s) != len(namePrefix)+nameDigits || string(s[:len(namePrefix)]) != namePrefix {
		return false
	}
	for i := len(namePrefix); i < len(s); i++ {
		if (s[i] < '0' || s[i] > '9') && (s[i] < 'a' || s[i] > 'f') {
			return false
		}
	}
	return true
}

func outputPrefix(run string) string { return "spark/" + run + "/" }

// A Mark says that a run is the plugin's.
type Mark struct {
	Version int    `json:"version"`
	Run     string `json:"run"`
	// App is Spark's id of the application, or empty while it has none.
	App          string `json:"app"`
	LeaseSeconds int32  `json:"lease_seconds"`
	// Renewed is by the driver's clock, and only for show.
	Renewed time.Time `json:"renewed"`
}

// readMark fails with ErrLost if the run has no valid mark.
func (r *Runs) readMark(ctx context.Context, run string, options ...blockd.ReadOption) (m Mark, err error) {
	block, err := r.blocks.Get(ctx, markPrefix+run, options...)
	if gone(err) {
		return m, lostf("the run %s has ended, or is not the plugin's", run)
	}
	if err != nil {
		return m, err
	}
	defer block.Close()
	text, err := io.ReadAll(io.LimitReader(block, maxMark))
	if err != nil {
		return m, err
	}
	if json.Unmarshal(text, &m) != nil || m.Version != Version || m.Run != run || m.LeaseSeconds < 1 {
		return Mark{}, lostf("%s is not a mark of version %d", markPrefix+run, Version)
	}
	return m, nil
}

// checkMarked reads a run's mark, unless that has been done before.
func (r *Runs) checkMarked(ctx context.Context, run string) error {
	r.mu.Lock()
	known := r.marked[run]
	r.mu.Unlock()
	if known {
		return nil
	}
	if _, err := r.readMark(ctx, run, blockd.Stale()); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.marked) >= maxMarked {
		clear(r.marked)
	}
	r.marked[run] = true
	return nil
}

// A sign is the versions of a run's mark and pulse, of which a live driver changes one.
type sign struct{ mark, pulse uint64 }

// signs has an entry for each name that may be that of a marked run.
func (r *Runs) signs(ctx context.Context) (map[string]sign, error) {
	signs := map[string]sign{}
	for info, err := range r.blocks.List(ctx, markPrefix+namePrefix) {
		if err != nil {
			return nil, err
		}
		run, isPulse := strings.CutSuffix(strings.TrimPrefix(info.ID, markPrefix), pulseSuffix)
		if !IsName(run) {
			continue
		}
		s := signs[run]
		if isPulse {
			s.pulse = info.Version
		} else {
			s.mark = info.Version
		}
		signs[run] = s
	}
	return signs, nil
}

// Marks returns those of all runs, in the order of their names. It leaves out any whose
// holders are away.
func (r *Runs) Marks(ctx context.Context) (marks []Mark, err error) {
	signs, err := r.signs(ctx)
	if err != nil {
		return nil, err
	}
	for _, run := range slices.Sorted(maps.Keys(signs)) {
		m, err := r.readMark(ctx, run)
		switch {
		case err == nil:
			marks = append(marks, m)
		case !errors.Is(err, ErrLost) && !errors.Is(err, blockd.ErrNotFound):
			return nil, err
		}
	}
	return marks, nil
}
