package shuffle

import (
	"bytes"
	"math"
	"math/bits"
)

// A cursor walks the records of a sorted batch or run.
type cursor struct {
	data []byte // the batch, or the run's current frame; empty once all is read
	at   int    // where the current record starts
	bounds
	shared int // leading bytes that all its keys have in common

	last    []byte       // a batch's greatest key
	frames  *frameReader // nil for a batch
	frameAt int64        // where in the run data came from
}

func (c *cursor) done() bool         { return len(c.data) == 0 }
func (c *cursor) currentKey() []byte { return c.keyIn(c.data) }

// seek makes the record at an offset in data the current one.
func (c *cursor) seek(at int) error {
	c.at, c.bounds = at, parseRecord(c.data, at)
	if c.end > len(c.data) {
		return errCutRecord
	}
	return nil
}

// appendStretch appends the records from the current one on that end within the
// first n bytes of data, and makes the last of them the current one. It looks for
// that in the copy, which is in the core's cache.
func (c *cursor) appendStretch(dst []byte, n int) []byte {
	start := len(dst)
	dst = append(dst, c.data[c.at:n]...)
	copied := dst[start:]
	last, end := 0, c.end-c.at
	for end < len(copied) {
		next := parseRecord(copied, end).end
		if next > len(copied) {
			break
		}
		last, end = end, next
	}
	c.at += last
	c.bounds = parseRecord(c.data, c.at)
	return dst[:start+end]
}

// load moves on to the record at an offset in the next frame.
func (c *cursor) load(at int) (err error) {
	c.data = nil
	if c.frames == nil {
		return nil
	}
	c.frameAt = c.frames.at
	c.data, err = c.frames.next()
	if err != nil || c.done() {
		return err
	}
	return c.seek(at)
}

// A merger yields the records of its cursors in order, those of an earlier
// cursor first among equals. After an error it is of no further use.
//
// It is a tournament tree. A player is one word: a prefix of the cursor's key,
// taken after the bytes that all keys share, with the cursor's number in the
// low bits. So most matches touch neither the cursors nor the keys.
//
// A cursor that keeps winning is given a lead: a stretch of its records that
// come before those of all others, and so pass without a match.
type merger struct {
	cursors []cursor
	winner  uint64
	losers  []uint64 // of the match at each inner node; the root is 1
	number  uint64   // the mask of a player's low bits
	shared  int

	streak int // how often in a row the winner has won again
	lead   int // where in the winner's data its lead ends; 0 if it has none

	combine  CombineFunc
	limit    int // on a combined record
	key, sum []byte
}

// leadAfter is the streak after which a lead is worth looking for.
const leadAfter = 8

// newMerger takes at least one cursor, each of them at its first record.
func newMerger(cursors []cursor, combine CombineFunc, limit int) *merger {
	m := &merger{
		cursors: cursors, losers: make([]uint64, len(cursors)),
		number: 1<<bits.Len(uint(len(cursors))) - 1, shared: math.MaxInt,
		combine: combine, limit: limit,
	}
	for i := range cursors {
		m.shared = min(m.shared, cursors[i].shared, sharedLen(cursors[0].currentKey(), cursors[i].currentKey()))
	}
	m.winner = m.play(1)
	return m
}

// play returns the winner of the subtree at a node.
func (m *merger) play(node int) uint64 {
	if node >= len(m.cursors) {
		return m.player(uint64(node - len(m.cursors)))
	}
	winner, loser := m.play(2*node), m.play(2*node+1)
	if m.beats(loser, winner) {
		winner, loser = loser, winner
	}
	m.losers[node] = loser
	return winner
}

func (m *merger) player(number uint64) uint64 {
	c := &m.cursors[number]
	if c.done() {
		return ^m.number | number
	}
	return keyPrefix(c.currentKey(), m.shared)&^m.number | number
}

func (m *merger) beats(a, b uint64) bool {
	if a^b > m.number {
		return a < b
	}
	x, y := &m.cursors[a&m.number], &m.cursors[b&m.number]
	if x.done() || y.done() {
		return y.done()
	}
	order := bytes.Compare(x.currentKey()[m.shared:], y.currentKey()[m.shared:])
	return order < 0 || order == 0 && a < b
}

// head returns the cursor that holds the next record. It is done only if all are.
func (m *merger) head() *cursor { return &m.cursors[m.winner&m.number] }

// advance drops the next record.
func (m *merger) advance() error {
	number := m.winner & m.number
	c := &m.cursors[number]
	if c.end < m.lead {
		return c.seek(c.end)
	}
	m.lead = 0
	var player uint64
	if c.end < len(c.data) {
		previous := c.currentKey()
		if err := c.seek(c.end); err != nil {
			return err
		}
		key := c.currentKey()
		player = keyPrefix(key, m.shared)&^m.number | number
		if player == m.winner && bytes.Equal(key, previous) {
			m.winAgain() // with the same key
			return nil
		}
	} else {
		if err := c.load(0); err != nil {
			return err
		}
		player = m.player(number)
	}
	losers, mask := m.losers, m.number
	for node := (uint64(len(losers)) + number) / 2; node > 0; node /= 2 {
		// Who wins is a coin toss, so the players are swapped without a branch.
		rival := losers[node]
		_, lost := bits.Sub64(rival, player, 0)
		swap := (rival ^ player) & -lost
		if rival^player <= mask {
			swap = 0
			if m.beats(rival, player) {
				swap = rival ^ player
			}
		}
		losers[node], player = rival^swap, player^swap
	}
	m.winner = player
	if player&mask == number {
		m.winAgain()
	} else {
		m.streak = 0
	}
	return nil
}

func (m *merger) winAgain() {
	if m.streak++; m.streak >= leadAfter {
		m.findLead()
	}
}

// findLead compares the winner's records with the runner-up's in strides that
// double, and so looks at few of their keys however long the lead is.
func (m *merger) findLead() {
	c, second := m.head(), m.runnerUp()
	rival := &m.cursors[second&m.number]
	wins := func(key []byte) bool {
		order := bytes.Compare(key, rival.currentKey())
		return order < 0 || order == 0 && m.winner&m.number < second&m.number
	}
	if rival == c || rival.done() || c.frames == nil && wins(c.last) {
		m.lead = len(c.data)
		return
	}
	b := c.bounds
	for stride := leadAfter; b.end < len(c.data); stride *= 2 {
		for i := 0; i < stride && b.end < len(c.data); i++ {
			b = parseRecord(c.data, b.end)
		}
		if b.end > len(c.data) {
			return // seek reports it
		}
		if !wins(b.keyIn(c.data)) {
			m.streak = 0
			return
		}
		m.lead = b.end
	}
}

// runnerUp returns the best player that lost to the winner or, if there is no
// other, the winner.
func (m *merger) runnerUp() uint64 {
	best := m.winner
	for node := (uint64(len(m.losers)) + m.winner&m.number) / 2; node > 0; node /= 2 {
		if best == m.winner || m.beats(m.losers[node], best) {
			best = m.losers[node]
		}
	}
	return best
}

// fill appends records to dst while they fit within size bytes. With a combiner
// it takes at least one key, and a sum that has grown may pass that size, or
// even move dst to the heap.
func (m *merger) fill(dst []byte, size int) (_ []byte, err error) {
	for c := m.head(); err == nil && !c.done(); c = m.head() {
		switch fits := len(dst)+c.end-c.at <= size; {
		case m.combine != nil && (fits || len(dst) == 0):
			dst, err = m.appendSum(dst)
		case fits && c.end < m.lead:
			dst = c.appendStretch(dst, min(m.lead, c.at+size-len(dst)))
			err = m.advance()
		case fits:
			dst = append(dst, c.data[c.at:c.end]...)
			err = m.advance()
		default:
			return dst, nil
		}
	}
	return dst, err
}

// appendSum folds all the records of the next key into one.
func (m *merger) appendSum(dst []byte) ([]byte, error) {
	c := m.head()
	first := c.recordIn(c.data)
	m.key, m.sum = append(m.key[:0], first.Key...), append(m.sum[:0], first.Value...)
	for {
		if err := m.advance(); err != nil {
			return dst, err
		}
		c = m.head()
		if c.done() || !bytes.Equal(c.currentKey(), m.key) {
			return appendRecord(dst, m.key, m.sum), nil
		}
		// The result may be the value itself, which the cursor is about to leave.
		m.sum = append(m.sum[:0], m.combine(m.key, m.sum, c.recordIn(c.data).Value)...)
		if size := len(m.key) + len(m.sum); size > m.limit {
			return dst, tooLarge("a combined record", size, m.limit)
		}
	}
}
