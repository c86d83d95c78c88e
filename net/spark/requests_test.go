package spark

import (
	"bytes"
	"errors"
	"hash/adler32"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
)

func TestFetch(t *testing.T) {
	f := start(t)
	e, c := f.executor("app", "1"), f.dial()
	wantBlocks(t, c, e.Fetch(0, []int64{5, 7, 6}, [][]int{{0, 1, 2}, {}, {1}}, false), "aaa", "", "cccc", "yy")
	wantBlocks(t, c, e.Fetch(0, []int64{5, 6}, [][]int{{0, 3}, {1, 3}}, true), "aaacccc", "yyzzz")
	wantBlocks(t, c, e.Open("shuffle_0_6_2", "shuffle_0_5_0"), "zzz", "aaa")
	wantBlocks(t, c, e.Open("rdd_2_0"), "hello")
	wantBlocks(t, c, e.Open())

	must(t, e.Write("shuffle_1_0_0.index", sparktest.Encode(int64(0), int64(0))))
	wantBlocks(t, c, e.FetchReducer(1, 0, 1, 0), "")

	f.await("all is counted", func(s Stats) bool {
		return s.Fetches == 12 && s.BatchFetches == 2 && s.NamedFetches == 6 && s.Streams == 0 &&
			s.BlocksSent == 20 && s.CachedBlocksSent == 2 && s.BlocksStreamed == 10 && s.BytesSent == 64
	})
}

func TestALastingFaultFailsOnlyItsChunk(t *testing.T) {
	f := start(t)
	e, c := f.executor("app", "1"), f.dial()
	must(t, errors.Join(e.WriteMap(0, 8, []byte("lost")), os.Remove(e.Path("shuffle_0_8_0.data"))))
	for _, kind := range []byte{toMemory, toDisk} {
		for text, name := range map[string]string{
			"shuffle_0_7_0.index: no such file": "shuffle_0_7_0",
			"shuffle_0_8_0.data: no such file":  "shuffle_0_8_0",
			"has 3 reducers":                    "shuffle_0_5_3",
			"rdd_2_1: no such file":             "rdd_2_1",
		} {
			got, err := c.Blocks(e.Open("shuffle_0_5_0", name, "shuffle_0_6_0"), kind)
			wantFailure(t, err, text)
			if !slices.Equal(got, []string{"aaa", "", "x"}) {
				t.Errorf("around %s: %q", name, got)
			}
		}
		stranger := sparktest.Executor{App: "app", ID: "9"}
		wantFailure(t, errorOf(c.Blocks(stranger.Open("rdd_2_0"), kind)), "not registered")
	}
}

func TestStreamsInterleaveAndKeepTheirOrder(t *testing.T) {
	f := start(t)
	e, c, other := f.executor("app", "1"), f.dial(), f.dial()
	a, aErr := c.Open(e.Open("shuffle_0_5_0", "shuffle_0_5_2"))
	b, bErr := c.Open(e.Open("shuffle_0_6_0", "shuffle_0_6_1"))
	must(t, errors.Join(aErr, bErr, errorOf(other.Open(e.Open("rdd_2_0")))))
	for _, kind := range []byte{toMemory, toDisk} {
		must(t, other.Send(a.Request(kind, 0)))
		wantFailure(t, errorOf(other.Receive()), "not open on this connection")
	}
	must(t, c.Send(slices.Concat(
		b.Request(toDisk, 1), b.Request(toDisk, 0), a.Request(toDisk, 0), a.Request(toMemory, 0),
		sparktest.Frame(toDisk, "../x"), b.Request(toMemory, 1), a.Request(toDisk, 1), a.Request(toDisk, 2))))
	for i, want := range []string{"", "x", "aaa", "", "", "yy", "cccc", ""} {
		if r, err := c.Receive(); string(r.Data) != want || (want == "") != (err != nil) {
			t.Fatalf("reply %d: %q, error %v", i, r.Data, err)
		}
	}
	other.Close()
	f.await("the streams have ended", func(s Stats) bool { return s.Streams == 0 })
}

func TestLocalDirs(t *testing.T) {
	f := start(t)
	one, two, c := f.executor("app", "1"), f.executor("app", "2"), f.dial()
	wantReply(t, c, one.GetDirs("2", "1"), byte(11), []string{"1", "2"}, []int{2, 2}, slices.Concat(one.Dirs, two.Dirs))
	wantFailure(t, errorOf(c.Call(one.GetDirs("3"))), `"3" of application "app" is not registered`)
}

func TestRemoveBlocks(t *testing.T) {
	f := start(t)
	e, c := f.executor("app", "1"), f.dial()
	wantBlocks(t, c, e.Open("rdd_2_0"), "hello")
	must(t, e.Write("temp_local_1", nil))
	for _, name := range []string{"temp_local_1", "../../../../store", "rdd_2_0/..", ""} {
		wantFailure(t, errorOf(c.Call(e.Remove("rdd_2_0", name))), "neither a shuffle file nor a cached block")
	}
	wantReply(t, c, e.Remove("rdd_2_0", "rdd_2_1", "shuffle_0_5_0.data", "shuffle_0_5_0.index"), byte(8), 3)
	if s := f.Stats(); s.OpenFiles != 0 || s.FilesRemoved != 3 || exists(e.Path("rdd_2_0")) || !exists(e.Path("temp_local_1")) {
		t.Errorf("after removal: %+v", s)
	}
	wantFailure(t, errorOf(c.Blocks(e.Open("rdd_2_0"), toMemory)), "no such file")
	wantBlocks(t, c, e.Open("shuffle_0_6_0"), "x")
	e.ID = "9"
	wantFailure(t, errorOf(c.Call(e.Remove("rdd_2_0"))), "not registered")
}

func TestDiagnose(t *testing.T) {
	const disk, network, unknown, agree, unsupported = byte(0), byte(1), byte(2), byte(3), byte(4)
	f := start(t)
	e, c := f.executor("app", "1"), f.dial()
	block := blocktest.Data(1, 100_000)
	for algorithm, sum := range map[string]uint32{
		"ADLER32": adler32.Checksum(block),
		"CRC32":   crc32.ChecksumIEEE(block),
		"CRC32C":  crc32.Checksum(block, crc32.MakeTable(crc32.Castagnoli)),
	} {
		must(t, e.WriteMap(1, 0, []byte("first"), block))
		wantReply(t, c, e.Diagnose(1, 0, 1, sum, algorithm), byte(17), unknown)
		must(t, e.Write("shuffle_1_0_0.checksum."+algorithm, sparktest.Encode(int64(0), int64(sum))))
		wantReply(t, c, e.Diagnose(1, 0, 1, sum, algorithm), byte(17), agree)
		wantReply(t, c, e.Diagnose(1, 0, 1, sum+1, algorithm), byte(17), network)
		wantReply(t, c, e.Diagnose(1, 0, -1, sum, algorithm), byte(17), unknown)
		must(t, e.WriteMap(1, 0, []byte("first"), blocktest.Data(2, len(block))))
		wantReply(t, c, e.Diagnose(1, 0, 1, sum, algorithm), byte(17), disk)
	}
	wantReply(t, c, e.Diagnose(1, 0, 1, 0, "MD5"), byte(17), unsupported)
	f.wantLog("damaged on disk")
}

func TestPushMergeIsRefused(t *testing.T) {
	f := start(t)
	e, c := f.unregistered("app", "1"), f.dial()
	wantReply(t, c, sparktest.Encode(byte(2), e.App, e.ID, e.Dirs, 64, `sort:{"mergeDir":"merge_manager"}}}`))
	push := sparktest.Encode(byte(12), "app", -1, 1, 0, 0, 2, 0)
	must(t, c.Send(slices.Concat(
		sparktest.Frame(sparktest.OneWay, string(sparktest.Encode(byte(19), "app", -1, 1, -1))),
		sparktest.Frame(sparktest.Upload, int64(1), string(push), int64(10_000)), make([]byte, 10_000),
		sparktest.Frame(sparktest.MergedMetaRequest, int64(2), "app", 1, 0, 2),
		sparktest.Frame(sparktest.RPCRequest, int64(3), string(sparktest.Encode(byte(13), "app", -1, 1, 0))))))
	for id := range int64(3) {
		r, err := c.Receive()
		wantFailure(t, err, "only on YARN")
		if r.ID != id+1 {
			t.Fatalf("reply %d is to request %d", id+1, r.ID)
		}
	}
	wantBlocks(t, c, e.Open("rdd_2_0"), "hello")
}

func TestBadFramesCloseAndBadMessagesDoNot(t *testing.T) {
	f := start(t)
	e, c := f.executor("app", "1"), f.dial()
	for _, body := range [][]byte{{}, {99}, {3}, e.Register()[:20], e.Open("broadcast_0")} {
		wantFailure(t, errorOf(c.Call(body)), "")
	}
	wantBlocks(t, c, e.Open("rdd_2_0"), "hello")
	for _, frame := range [][]byte{
		sparktest.Encode(int64(8)), sparktest.Encode(int64(-1)), sparktest.Encode(int64(1 << 31)),
		sparktest.Frame(13), sparktest.Frame(sparktest.ChunkSuccess, int64(0), 0), sparktest.Frame(toMemory, 0),
		[]byte("GET / HTTP/1.1\r\n\r\n"),
	} {
		c := f.dial()
		must(t, c.Send(frame))
		wantClosed(t, errorOf(c.Receive()))
	}
}

func TestRegistrationIsConfined(t *testing.T) {
	f := start(t)
	e, c := f.executor("app", "1"), f.dial()
	must(t, os.Symlink(f.dir, filepath.Join(f.root, "link")))
	for text, bad := range map[string]sparktest.Executor{
		"not under the directories": {App: "app", ID: "1", Dirs: []string{e.Dirs[0], f.dir}},
		"not a plain absolute path": {App: "app", ID: "1", Dirs: []string{f.root + "/../store"}},
		"symbolic link":             {App: "app", ID: "1", Dirs: []string{f.root + "/link/store"}},
		"can hold no file":          {App: "app", ID: "1"},
		"not UTF-8":                 {App: "\xff", ID: "1", Dirs: e.Dirs},
	} {
		wantFailure(t, errorOf(c.Call(bad.Register())), text)
	}
	wantBlocks(t, c, e.Open("rdd_2_0"), "hello")
}

func TestABlockTooLargeForAFrame(t *testing.T) {
	f := start(t)
	e, c := f.executor("app", "1"), f.dial()
	const gap = 5 << 30
	must(t, e.Write("shuffle_1_0_0.index", sparktest.Encode(int64(0), int64(gap), int64(gap+4))))
	must(t, errors.Join(e.Write("shuffle_1_0_0.data", nil), os.Truncate(e.Path("shuffle_1_0_0.data"), gap)))
	data, err := os.OpenFile(e.Path("shuffle_1_0_0.data"), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	must(t, errors.Join(errorOf(data.WriteString("tail")), data.Close()))
	wantFailure(t, errorOf(c.Blocks(e.Open("shuffle_1_0_0"), toMemory)), "too large for a frame")
	wantBlocks(t, c, e.Open("shuffle_1_0_1"), "tail")
}

// checkRandomFetches asks for blocks of sizes around each threshold of output.
func checkRandomFetches(t *testing.T, e sparktest.Executor, c *sparktest.Client) {
	random := rand.New(rand.NewPCG(1, 2))
	var blocks [][]byte
	for _, size := range []int{1, heapBufferSize - 21, sendfileFrom, bufferSize - 21, 700_000} {
		for extra := -1; extra <= 1; extra++ {
			blocks = append(blocks, blocktest.Data(random.Uint64(), size+extra))
		}
	}
	must(t, e.WriteMap(9, 0, blocks...))
	for round := range 8 {
		reducers := append(random.Perm(len(blocks)), random.Perm(7)...)
		must(t, c.Fetch(e.Fetch(9, []int64{0}, [][]int{reducers}, false), []byte{toMemory, toDisk}[round%2], func(i int, data []byte) {
			if !bytes.Equal(data, blocks[reducers[i]]) {
				t.Errorf("round %d: block %d is wrong", round, reducers[i])
			}
		}))
	}
}

func TestFetchWhileTheStoreHasNoMemoryToGive(t *testing.T) {
	f := start(t)
	e, hog := f.executor("app", "1"), f.store.NewTask("hog")
	defer hog.Close()
	for size := mebibyte; size >= 16<<10; {
		if _, err := hog.Alloc(t.Context(), size); errors.Is(err, blockd.ErrNoMemory) {
			size /= 2
		} else {
			must(t, err)
		}
	}
	checkRandomFetches(t, e, f.dial())
	if used := f.Stats().MemoryUsed; used != 0 {
		t.Errorf("the service got %d bytes", used)
	}
}
