package client_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/internal/servertest"
)

func TestFetchHoldsStreamsOrDownloads(t *testing.T) {
	s, _, c := relayed(t, client.Options{})
	data := blocktest.Data(1, 5<<20)
	must(t, s.Store.Put(t.Context(), "a", data))
	cases := []struct {
		client.Range
		want []byte
		err  error
	}{
		{client.Range{ID: "a"}, data, nil},
		{client.Range{ID: "a", Offset: 7, Length: 100}, data[7:107], nil},
		{client.Range{ID: "a", Offset: 4<<20 + 1}, data[4<<20+1:], nil},
		{client.Range{ID: "a", Offset: 3 << 20, Length: 1 << 40}, data[3<<20:], nil},
		{client.Range{ID: "a", Offset: 6 << 20}, nil, nil},
		{client.Range{ID: "b"}, nil, blockd.ErrNotFound},
		{client.Range{}, nil, blockd.ErrInvalidID},
		{client.Range{ID: "a", Offset: -1}, nil, blockd.ErrInvalidOption},
	}
	var ranges []client.Range
	for _, c := range cases {
		ranges = append(ranges, c.Range)
	}
	for dir, toFiles := range map[string]int64{"": 0, t.TempDir(): 7 << 20} {
		var stats client.FetchStats
		var results int
		for result, err := range c.Fetch(t.Context(), ranges, client.FetchOptions{Threshold: 1 << 20, TempDir: dir, Stats: &stats}) {
			c := cases[result.Index]
			results++
			if wantErr(t, err, c.err); err != nil {
				continue
			}
			got, err := io.ReadAll(result.Data)
			if err != nil || !bytes.Equal(got, c.want) || result.Info.Size != 5<<20 || len(got) <= 1<<20 != bytes.Equal(result.Bytes, got) {
				t.Errorf("%+v: %d bytes, %d of them held: %v", c.Range, len(got), len(result.Bytes), err)
			}
		}
		left, _ := os.ReadDir(dir)
		if results != len(cases) || stats.Bytes != 8<<20+99 || stats.BytesToFiles != toFiles || stats.Waited <= 0 || len(left) > 0 {
			t.Errorf("%d results, %d files left, %+v", results, len(left), stats)
		}
	}
}

func TestFetchBoundsWhatIsInFlightAndEndsEarly(t *testing.T) {
	s, between, c := relayed(t, client.Options{})
	const size, bound = 200_000, 1 << 20
	ranges := make([]client.Range, 100)
	for i := range ranges {
		ranges[i].ID = fmt.Sprint(i)
		must(t, s.Store.Put(t.Context(), ranges[i].ID, make([]byte, size)))
	}
	var done int64
	for _, err := range c.Fetch(t.Context(), ranges, client.FetchOptions{MaxInFlight: bound}) {
		must(t, err)
		time.Sleep(5 * time.Millisecond)
		if ahead := between.Bytes(relay.Down) - done*size; ahead > bound+20_000 {
			t.Fatalf("%d bytes have come ahead of the loop", ahead)
		}
		if done++; done == 30 {
			break
		}
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var results int
	var last error
	for _, last = range c.Fetch(ctx, ranges, client.FetchOptions{MaxInFlight: bound}) {
		results++
		cancel()
	}
	if wantErr(t, last, context.Canceled); results != len(ranges) {
		t.Errorf("%d results", results)
	}
	for _, r := range ranges {
		must(t, s.Store.Delete(t.Context(), r.ID))
	}
	blocktest.Eventually(t, "the server has let go", func() bool { return s.Store.Stats().MemoryUsed == 0 })
}

func TestFetchRefusesNegativeBounds(t *testing.T) {
	c := dial(t, servertest.Start(t, servertest.Config{}).URL, client.Options{})
	for _, options := range []client.FetchOptions{{MaxInFlight: -1}, {Threshold: -1}} {
		var last error
		for _, last = range c.Fetch(t.Context(), []client.Range{{ID: "a"}}, options) {
			continue
		}
		blocktest.WantError(t, last, blockd.ErrInvalidOption)
	}
}
