package harness

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

func TestContendersTakeTurnsAndMediansAreJudged(t *testing.T) {
	var order string
	scripted := func(name string, reference bool, rates ...float64) Contender {
		return Contender{Name: name, Reference: reference, Run: func(env *Env) (Sample, error) {
			env.Cleanup(func() error { order += name; return nil })
			rate := rates[0]
			rates = rates[1:]
			return Sample{Throughput: rate}, nil
		}}
	}
	r, err := runCase(newEnv(t.Context(), Config{Dir: t.TempDir()}), Suite{}, Case{Setup: func(*Env) ([]Contender, error) {
		return []Contender{
			scripted("a", false, 1, 900, 60), scripted("b", false, 10, 10, 500),
			scripted("c", false, 30, 20, 40), scripted("d", true, 120, 120, 120),
		}, nil
	}}, 3)
	blocktest.Must(t, err)
	if want := "abcd" + "bcda" + "cdab"; order != want {
		t.Errorf("ran in the order %s, want %s", order, want)
	}

	var verdicts []verdict
	for _, c := range []struct {
		target Target
		value  float64
		met    bool
	}{
		{Target{Bound: 2}, 2, true},
		{Target{Against: "d", Bound: 0.7}, 0.5, false},
		{Target{Lower: true, Bound: 3}, 6, false},
		{Target{Of: "b", Against: "c", As: Difference, Bound: -1}, -20, false},
		{Target{As: Absolute, Lower: true, Bound: 64}, 60, true},
	} {
		v, err := r.judge("suite", c.target)
		if err != nil || v.value != c.value || v.met() != c.met {
			t.Errorf("%+v: got %v, met %t, %v", c.target, v.value, v.met(), err)
		}
		verdicts = append(verdicts, v)
	}
	for _, target := range []Target{{Unit: "unmeasured"}, {Against: "nobody"}, {Of: "nobody"}} {
		if _, err := r.judge("suite", target); err == nil {
			t.Errorf("%+v was judged", target)
		}
	}

	var table strings.Builder
	if printVerdicts(&table, verdicts); strings.Count(table.String(), "SHORT") != 3 {
		t.Errorf("want 3 misses in:%s", &table)
	}
	path := filepath.Join(t.TempDir(), "chart.svg")
	blocktest.Must(t, drawChart(path, verdicts))
	if svg, err := os.ReadFile(path); err != nil || !strings.Contains(string(svg), "0.5× d") {
		t.Errorf("the chart lacks a row: %v", err)
	}
}

func TestLoopBounds(t *testing.T) {
	var sum atomic.Int64
	work, err := Loop{Workers: 3, Ops: 100, Size: 2}.Run(func(_, i int) error { sum.Add(int64(i)); return nil })
	if err != nil || work != (Work{100, 200}) || sum.Load() != 4950 {
		t.Errorf("got %+v, a sum of %d, %v", work, sum.Load(), err)
	}
	work, err = Loop{Workers: 2, Limit: time.Millisecond}.Run(func(_, _ int) error { return nil })
	if err != nil || work.Ops < 2 {
		t.Errorf("got %+v, %v", work, err)
	}
	_, err = Loop{Workers: 2}.Run(func(worker, _ int) error { return []error{nil, os.ErrClosed}[worker] })
	if !errors.Is(err, os.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
