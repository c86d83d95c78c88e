package runtime

import _ "unsafe" // for go:linkname

// There is one processor, so these need no lock.
var (
	bubbleQueue [1 << 14]guintptr // of goroutines that can run
	bubbleReady uint32            // its length
	bubbleState uint64
)

func init() {
	for _, digit := range gogetenv("REPLAY_SEED") {
		bubbleState = 10*bubbleState + uint64(digit-'0')
	}
	bubbleState = bubbleRand()

	// A simulation starts many goroutines, and would spend a tenth of its time growing their stacks.
	startingStackSize, debug.adaptivestackstart = 16<<10, 0
}

// bubbleRand is the generator SplitMix64.
//
//go:nosplit
func bubbleRand() uint64 {
	bubbleState += 0x9e3779b97f4a7c15
	x := bubbleState
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// bubblePut queues a goroutine if it belongs to the bubble.
func bubblePut(gp *g) bool {
	if gp.bubble == nil {
		return false
	}
	bubbleQueue[bubbleReady].set(gp)
	bubbleReady++
	return true
}

// bubbleGet takes a goroutine off the queue. It draws no number if there is no choice,
// because one that waits for the collector passes through here as often as that takes.
func bubbleGet() *g {
	var i uint64
	if bubbleReady > 1 {
		i = bubbleRand() % uint64(bubbleReady)
	}
	gp := bubbleQueue[i].ptr()
	bubbleReady--
	bubbleQueue[i] = bubbleQueue[bubbleReady]
	return gp
}

// bubbleYield now and then lets another goroutine run.
//
//go:linkname bubbleYield sync.runtime_bubbleYield
func bubbleYield() {
	if gp := getg(); gp.bubble != nil && gp.m.locks == 0 && bubbleReady > 0 && bubbleRand()%16 == 0 {
		Gosched()
	}
}
