package crashsim

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/verdict"
)

const segmentSize = 64 << 10

// settings are how the store is opened.
type settings struct {
	dirs                  []string
	options               blockd.Options
	maxFiles, maxMappings int
	// caller is the program itself, or the callers over plain HTTP, who outlive the process.
	caller verdict.Caller
}

func (s settings) String() string {
	o := s.options
	return fmt.Sprintf("{%d dirs, Memory %d, Disk %d, MaxBlockSize %d, EvictWhenFull %t, Compression %q, Key %t, SyncEvery %v, VerifyAlways %t, %d files, over HTTP %t}",
		len(s.dirs), o.Memory, o.Disk, o.MaxBlockSize, o.EvictWhenFull, o.Compression, o.Key != nil, o.SyncEvery, o.VerifyAlways, s.maxFiles, s.overHTTP())
}

func (s settings) overHTTP() bool { return s.caller == verdict.Plain }

func oneOf[T any](choices ...T) T { return choices[mathrand.N(len(choices))] }

func oneIn(n int) bool { return mathrand.N(n) == 0 }

// drawSettings draws those that last for all of a store's lives.
func drawSettings() settings {
	s := settings{dirs: []string{"/a", "/b", "/c"}[:oneOf(1, 1, 2, 3)]}
	s.options = blockd.Options{ExtraDirs: s.dirs[1:], HeapMemory: 1 << 20, Disk: oneOf[int64](0, 0, 1<<20, 1<<20, 2<<20)}
	s.options.EvictWhenFull = oneIn(2)
	s.caller = oneOf(verdict.Program, verdict.Program, verdict.Program, verdict.Plain)
	if oneIn(3) {
		s.options.Key = make([]byte, blockd.KeySize)
		rand.Read(s.options.Key)
	}
	return s
}

// drawForLife draws those that may change from one Open to the next.
func (s *settings) drawForLife(dirIsGone bool) {
	o := &s.options
	o.Memory = drawMemory()
	o.Compression = oneOf("", "", "", blockd.CompressionS2, blockd.CompressionS2, blockd.CompressionZstd)
	o.SyncEvery = oneOf(0, 0, 0, 100*time.Millisecond, time.Second, 6*time.Second)
	o.VerifyAlways = oneIn(4)
	o.MaxBlockSize = oneOf[int64](0, 0, 0, 0, 16<<10, 256<<10)
	o.ForgetAbsentDirs = dirIsGone && (o.ForgetAbsentDirs || oneIn(3)) // until an Open is known to have done it
	s.maxFiles, s.maxMappings = 1024, 0                                // The default depends on the machine.
	if oneIn(4) {
		s.maxFiles, s.maxMappings = 4, 2
	}
}

func drawMemory() int64 { return 32 << 10 << mathrand.N(7) }

// A supply holds the bytes of all blocks, which are slices of it.
type supply struct{ noise, compressible []byte }

// largestBlock is more than the smallest disk takes.
const largestBlock = 1200 << 10

func newSupply() supply {
	s := supply{make([]byte, largestBlock+256<<10), make([]byte, largestBlock+256<<10)}
	rand.Read(s.noise)
	for i := 0; i < len(s.noise); i += 1024 {
		copy(s.compressible[i:], s.noise[i:i+256])
	}
	return s
}

// draw returns bytes that start with noise, so that no two blocks are likely to be alike.
func (s supply) draw(size int) []byte {
	start := mathrand.N(256)<<10 + mathrand.N(248)
	return oneOf(s.noise, s.compressible)[start:][:size:size]
}
