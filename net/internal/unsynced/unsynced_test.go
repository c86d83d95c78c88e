package unsynced

import (
	"fmt"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/verdict"
)

func at(version uint64) verdict.Receipt {
	return verdict.Receipt{Span: verdict.Span{First: version, Last: version}}
}

func doubting(doubt verdict.Span) func(verdict.Span) (verdict.Span, error) {
	return func(verdict.Span) (verdict.Span, error) { return doubt, nil }
}

func TestPastItsBoundAListIsCautiousOnlyWithinARun(t *testing.T) {
	const secondRun = 1 << 40
	var ws Writes
	fill := func() {
		for _, first := range []uint64{1, secondRun} {
			for i := range uint64(3 * kept) {
				ws.Put(fmt.Sprint(i), backend.PutOptions{}, at(first+i))
			}
		}
	}
	if fill(); len(ws.list) > 2*kept {
		t.Errorf("it has %d writes", len(ws.list))
	}
	blocktest.Must(t, ws.Sync(t.Context(), nil, doubting(verdict.Span{First: 3*kept + 1, Last: secondRun - 1})))
	fill()
	all := doubting(verdict.Span{First: 3 * kept, Last: secondRun - 1})
	blocktest.WantError(t, ws.Sync(t.Context(), nil, all), verdict.ErrLost)
	blocktest.Must(t, ws.Sync(t.Context(), nil, all))
}

func TestADeleteIsLostIfAnEarlierVersionIsBack(t *testing.T) {
	store := blocktest.Open(t, t.TempDir(), blockd.Options{Memory: 1 << 20})
	blocktest.Must(t, store.Put(t.Context(), "a/1", nil))
	info, err := store.Stat(t.Context(), "a/1")
	blocktest.Must(t, err)

	var ws Writes
	for name, remove := range map[string]func(string, verdict.Receipt){"a/1": ws.Delete, "a/": ws.DeletePrefix} {
		remove(name, at(info.Version-1))
		blocktest.Must(t, ws.Sync(t.Context(), store, doubting(verdict.From(1))))
		remove(name, at(info.Version+1))
		blocktest.WantError(t, ws.Sync(t.Context(), store, doubting(verdict.From(1))), verdict.ErrLost)
	}
}
