package journal_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/journal"
	"github.com/blockd/blockd/internal/testkit/blocktest"
)

var must = blocktest.Must

type rig struct {
	*journal.Journal
	t       *testing.T
	ctx     context.Context
	dir     string
	options blockd.Options
	store   *blockd.Store
}

func open(t *testing.T, options blockd.Options) *rig {
	r := &rig{t: t, ctx: backend.Inside(t.Context()), dir: t.TempDir(), options: options}
	r.reopen()
	return r
}

func (r *rig) reopen() {
	if r.store != nil {
		must(r.t, r.store.Close())
	}
	r.store = blocktest.Open(r.t, r.dir, r.options)
	var err error
	r.Journal, err = journal.Open(r.ctx, r.store)
	must(r.t, err)
}

func (r *rig) all(after string) (holdings []journal.Holding) {
	for h, err := range r.Holdings(r.ctx, after) {
		must(r.t, err)
		holdings = append(holdings, h)
	}
	return holdings
}

func (r *rig) sheets() (count int) {
	for _, err := range r.store.List(r.ctx, backend.Kept) {
		must(r.t, err)
		count++
	}
	return count
}

func TestTheJournalHasTheLatestNoteOnEachID(t *testing.T) {
	for seed := range uint64(3) {
		r, random := open(t, blockd.Options{Memory: 8 << 20}), rand.New(rand.NewPCG(seed, 0))
		model, stamps := map[string]journal.Note{}, random.Perm(100_000)
		for step := range 150 {
			notes := make([]journal.Note, 1+random.IntN([]int{3, 600}[random.IntN(2)]))
			for i := range notes {
				number := random.IntN(5000)
				n := journal.Note{ID: fmt.Sprint(number, strings.Repeat("é", number%40)), Stamp: journal.Stamp(stamps[0] + 1), Generation: 1, Entry: []byte{byte(step)}}
				if stamps, notes[i] = stamps[1:], n; n.Stamp > model[n.ID].Stamp {
					model[n.ID] = n
				}
			}
			switch random.IntN(8) {
			case 0:
				must(t, r.RecordDurably(r.ctx, notes...))
			case 1:
				must(t, r.Record(r.ctx, notes...))
				must(t, r.Tidy(r.ctx, 0))
			case 2:
				must(t, r.Record(r.ctx, notes...))
			default:
				must(t, r.Record(r.ctx, notes...))
				must(t, r.Flush(r.ctx))
			}
			if step%50 == 25 {
				must(t, r.Flush(r.ctx))
				r.reopen()
			}
			if step%10 != 9 {
				continue
			}
			after := fmt.Sprint(random.IntN(10))
			var want []journal.Holding
			for _, id := range slices.Sorted(maps.Keys(model)) {
				if id > after {
					want = append(want, journal.Holding{ID: id, Note: model[id]})
				}
			}
			if got := r.all(after); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d, step %d: %d holdings, want %d, or others", seed, step, len(got), len(want))
			}
			if h, err := r.Holding(r.ctx, notes[0].ID); err != nil || !reflect.DeepEqual(h.Note, model[notes[0].ID]) {
				t.Fatalf("seed %d, step %d: %+v, %v", seed, step, h, err)
			}
		}
	}
}

func TestAMergeForgetsOnlyOldNotesOnWhatIsGone(t *testing.T) {
	r := open(t, blockd.Options{Memory: 8 << 20})
	for _, replica := range []string{backend.ReplicaID("held", 7), backend.ReplicaID("unnoted", 8), backend.ReplicaID("unnoted", 9)} {
		must(t, r.store.Put(r.ctx, replica, []byte("x")))
	}
	r.Witness(30)
	must(t, r.RecordDurably(r.ctx,
		journal.Note{ID: "deleted", Stamp: 10, Retired: 5}, journal.Note{ID: "evicted", Stamp: 11, Generation: 6},
		journal.Note{ID: "held", Stamp: 12, Generation: 7}, journal.Note{ID: "just deleted", Stamp: 21, Retired: 4}))
	must(t, r.Rewrite(r.ctx, 20))
	r.reopen()
	var got []string
	for _, h := range r.all("") {
		got = append(got, fmt.Sprint(h.ID, " ", h.Note.Stamp, len(h.Replicas)))
	}
	if want := []string{"held 12 1", "just deleted 21 0", "unnoted 0 2"}; !slices.Equal(got, want) || r.Seen() != 30 {
		t.Errorf("got %q, and it has seen %d", got, r.Seen())
	}
}

func TestManySmallRunsBecomeFewSheets(t *testing.T) {
	r := open(t, blockd.Options{Memory: 8 << 20})
	for i := range 300 {
		must(t, r.Record(r.ctx, journal.Note{ID: fmt.Sprint(i), Stamp: 1}))
		must(t, r.Flush(r.ctx))
		if i%30 == 29 {
			must(t, r.Tidy(r.ctx, 0))
		}
	}
	if sheets, notes := r.sheets(), len(r.all("")); sheets > 10 || notes != 300 {
		t.Errorf("%d notes in %d sheets", notes, sheets)
	}
}

func TestNotesWaitForRoomOnAFullDisk(t *testing.T) {
	r := open(t, blockd.Options{Memory: 8 << 20, Disk: 8 << 20})
	for size, i := 64<<10, 0; size > 0; i++ {
		if r.store.Put(r.ctx, fmt.Sprint("filler/", i), make([]byte, size)) != nil {
			size /= 2
		}
	}
	note := journal.Note{ID: "a", Stamp: 1, Generation: 1, Entry: make([]byte, 300)}
	blocktest.WantError(t, r.RecordDurably(r.ctx, note), blockd.ErrDiskFull)
	_, err := r.store.DeletePrefix(r.ctx, "filler/")
	must(t, err)
	must(t, r.Flush(r.ctx))
	if r.reopen(); len(r.all("")) != 1 {
		t.Error("the note is lost")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(journal.Note{ID: "a", Stamp: journal.At(1, 2), Generation: 3, Entry: []byte{4}, Retired: 5}.Append(journal.Header(6)))
	f.Add([]byte{1, 0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1, 1, 0, 0, 0})
	f.Fuzz(func(t *testing.T, sheet []byte) {
		seen, notes, err := journal.Decode(sheet)
		if err != nil {
			return
		}
		again := journal.Header(seen)
		for _, n := range notes {
			again = n.Append(again)
		}
		if seenAgain, notesAgain, err := journal.Decode(again); err != nil || seenAgain != seen || !reflect.DeepEqual(notes, notesAgain) {
			t.Errorf("%v became %v, %v", notes, notesAgain, err)
		}
	})
}

func TestASheetOfVersionOneIsRead(t *testing.T) {
	sheet := []byte("\x01\x06\x01\x01\x82\x80\x80\x80\x80\x80\x40\x03\x05a\x04")
	want := journal.Note{ID: "a", Stamp: journal.At(1, 2), Generation: 3, Entry: []byte{4}, Retired: 5}
	if seen, notes, err := journal.Decode(sheet); err != nil || seen != 6 || !reflect.DeepEqual(notes, []journal.Note{want}) {
		t.Errorf("%d, %+v, %v", seen, notes, err)
	}
	if got := want.Append(journal.Header(6)); !bytes.Equal(got, sheet) {
		t.Errorf("it is now written as %q", got)
	}
}

// Each durable put leaves a run, and a merge that took the square of their number would fall
// ever further behind.
func TestMergingManyRunsCostsAboutWhatWritingThemDid(t *testing.T) {
	const runs = 500
	r := open(t, blockd.Options{Memory: 8 << 20})
	writing := mallocsOf(func() {
		for i := range runs {
			must(t, r.Record(r.ctx, journal.Note{ID: fmt.Sprint(i), Stamp: 1}))
			must(t, r.Flush(r.ctx))
		}
	})
	merging := mallocsOf(func() { must(t, r.Tidy(r.ctx, 0)) })
	if merging > 10*writing || len(r.all("")) != runs {
		t.Errorf("%d allocations to write, %d to merge, and %d notes", writing, merging, len(r.all("")))
	}
}

func mallocsOf(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.Mallocs - before.Mallocs
}

func TestForgettingANoteUncoversNoOlderOne(t *testing.T) {
	r := open(t, blockd.Options{Memory: 8 << 20})
	must(t, r.RecordDurably(r.ctx, journal.Note{ID: "a", Stamp: 1, Generation: 7, Entry: make([]byte, 10_000)}))
	must(t, r.RecordDurably(r.ctx, journal.Note{ID: "a", Stamp: 2, Retired: 7}))
	for i := range 12 {
		must(t, r.RecordDurably(r.ctx, journal.Note{ID: fmt.Sprint("later/", i), Stamp: 9}))
	}
	must(t, r.Tidy(r.ctx, 5))
	if h, err := r.Holding(r.ctx, "a"); err != nil || h.Note.Generation != 0 {
		t.Errorf("the deleted block has the generation %d: %v", h.Note.Generation, err)
	}
}
