package index

import "math"

// never is later than any expiry.
const never = math.MaxInt64

// A minTree holds a row of times, and finds those that have come. The row is the
// second half of the slice. Each node i before it holds the earlier of 2i and
// 2i+1, so node 1 holds the earliest of all. Node 0 is unused.
type minTree []int64

func (m minTree) reset() {
	for i := range m {
		m[i] = never
	}
}

func (m minTree) earliest() int64 {
	if m == nil {
		return never
	}
	return m[1]
}

func (m minTree) at(place int) int64 { return m[len(m)/2+place] }

func (m minTree) set(place int, time int64) {
	for i := len(m)/2 + place; i > 0 && m[i] != time; i /= 2 {
		m[i] = time
		time = min(time, m[i^1])
	}
}

// nowhere is where a walk over a minTree starts and ends.
const nowhere = -1

// nextDue returns the next place whose time is at most now. A walk passes each
// place once, though not in the order of their numbers.
func (m minTree) nextDue(after int, now int64) int {
	if m.earliest() > now {
		return nowhere
	}
	row, i := len(m)/2, 1
	if after != nowhere {
		for i = row + after; i%2 == 1 || m[i+1] > now; i /= 2 {
			if i == 1 {
				return nowhere
			}
		}
		i++
	}
	for i < row {
		if i *= 2; m[i] > now {
			i++
		}
	}
	return i - row
}
