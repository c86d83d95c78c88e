package shuffle

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
)

// A merger yields the records of its cursors in order, those of an earlier
// cursor first among equals. After an error it is of no further use.
//
// It is a tournament tree, whose matches mostly touch neither the cursors nor the keys.
//
// A cursor that keeps winning is given a lead: a stretch of its records that
// come before those of all others, and so pass without a match.
type merger struct {
	cursors []cursor
	winner  player
	losers  []player          // of the match at each inner node; the root is 1
	numbers player            // the mask of a player's number
	shared  int               // leading bytes that all keys have in common
	shapes  [goesOn + 1]shape // by the length of a key after the shared bytes
	// doubt is how little two players must differ for their keys to be compared. It is
	// zero for as long as every key has been whole in its player.
	doubt player

	streak int // how often in a row the winner has won again
	lead   int // where in the winner's data its lead ends; 0 if it has none

	combine  CombineFunc
	limit    int // on a combined record
	key, sum []byte
}

// A player stands for a cursor's record, and the lesser of two wins. From the top it has the
// key's first bits after those that all keys share, the cursor's number, and between them
// four bits with the length of that part of the key. If the key is too long for that,
// these say goesOn, and only the keys can settle a tie.
type player uint64

// A shape makes a player of the eight bytes at which a key begins.
type shape struct{ keep, set, doubt player }

const (
	goesOn = 8

	// leadAfter is the streak after which a lead is worth looking for.
	leadAfter = 8
)

// newMerger takes at least one cursor, each of them at its first record.
func newMerger(cursors []cursor, combine CombineFunc, limit int) *merger {
	// The tree is filled up with finished players, so that all climb the same number of levels.
	levels := bits.Len(uint(len(cursors) - 1))
	m := &merger{
		cursors: append(cursors, make([]cursor, 1<<levels-len(cursors))...), losers: make([]player, 1<<levels),
		numbers: 1<<levels - 1, shared: math.MaxInt,
		combine: combine, limit: limit,
	}
	for length := range player(len(m.shapes)) {
		if int(length) <= (64-lengthBits-levels)/8 {
			m.shapes[length] = shape{keep: ^(math.MaxUint64 >> (8 * length)), set: length << levels}
		} else {
			m.shapes[length] = shape{keep: math.MaxUint64 << (lengthBits + levels), set: goesOn << levels, doubt: m.numbers}
		}
	}
	for i := range cursors {
		m.shared = min(m.shared, cursors[i].shared, sharedLen(cursors[0].currentKey(), cursors[i].currentKey()))
	}
	m.winner = m.play(1)
	return m
}

// play returns the winner of the subtree at a node.
func (m *merger) play(node int) player {
	if node >= len(m.cursors) {
		return m.playerAt(player(node - len(m.cursors)))
	}
	winner, loser := m.play(2*node), m.play(2*node+1)
	if m.beats(loser, winner) {
		winner, loser = loser, winner
	}
	m.losers[node] = loser
	return winner
}

func (m *merger) playerAt(number player) player {
	c := &m.cursors[number]
	if c.done() {
		return ^m.numbers | number
	}
	from := c.key + m.shared
	return m.newPlayer(prefixAt(c.data, from, c.value), c.value-from, number)
}

func (m *merger) newPlayer(prefix uint64, length int, number player) player {
	shape := &m.shapes[min(uint(length), goesOn)]
	m.doubt |= shape.doubt
	return player(prefix)&shape.keep | shape.set | number
}

// isExact reports whether all of a key is in its player. A finished one has no key, and is not.
func (m *merger) isExact(p player) bool { return p&(goesOn*(m.numbers+1)) == 0 }

func (m *merger) beats(a, b player) bool {
	if a^b > m.numbers || m.isExact(a) {
		return a < b
	}
	x, y := &m.cursors[a&m.numbers], &m.cursors[b&m.numbers]
	if x.done() {
		return a < b
	}
	order := bytes.Compare(x.data[x.key+m.shared:x.value], y.data[y.key+m.shared:y.value])
	return order < 0 || order == 0 && a < b
}

// head returns the cursor that holds the next record. It is done only if all are.
func (m *merger) head() *cursor { return &m.cursors[m.winner&m.numbers] }

// advance drops the next record. This is the way that most records take, and it makes no
// call that it comes back from, so that all stays in registers.
func (m *merger) advance() error {
	last := m.winner
	number := last & m.numbers
	c := &m.cursors[number]
	at := c.end
	if at >= c.clear || at < m.lead {
		return m.advanceSlowly()
	}
	next := (*[maxShort]byte)(c.data[at : at+maxShort])
	keyLen, valueLen := int(next[0]), int(next[1])
	p := m.newPlayer(binary.BigEndian.Uint64(next[2+m.shared&0x7f:]), keyLen-m.shared, number)
	if keyLen|valueLen >= 0x80 || p == last {
		return m.advanceSlowly()
	}
	c.at, c.bounds = at, bounds{at + 2, at + 2 + keyLen, at + 2 + keyLen + valueLen}

	losers, doubt := m.losers, m.doubt
	for node := (uint(len(losers)) + uint(number)) / 2; node > 0; node /= 2 {
		rival := losers[node]
		if rival^p <= doubt {
			m.replay(p, node)
			return nil
		}
		losers[node], p = max(rival, p), min(rival, p) // Who wins is a coin toss, so there is no branch.
	}
	if p&m.numbers == number {
		m.crown(p)
		return nil
	}
	m.winner, m.lead, m.streak = p, 0, 0
	return nil
}

// advanceSlowly is advance for any record.
func (m *merger) advanceSlowly() error {
	c, number := m.head(), m.winner&m.numbers
	leaf := uint(len(m.losers)) + uint(number)
	if c.end == len(c.data) {
		err := c.load(0)
		if err == nil {
			m.replay(m.playerAt(number), leaf/2)
		}
		return err
	}
	previous := c.currentKey()
	if err := c.seek(c.end); err != nil {
		return err
	}
	c.warmUp()
	switch p := m.playerAt(number); {
	case c.at < m.lead:
		m.winner = p
	case p == m.winner && (m.isExact(p) || bytes.Equal(c.currentKey(), previous)):
		m.crown(p)
	default:
		m.replay(p, leaf/2)
	}
	return nil
}

// replay finds the winner once a new player has come up to a node.
func (m *merger) replay(p player, node uint) {
	for ; node > 0; node /= 2 {
		rival := m.losers[node]
		loser, winner := max(rival, p), min(rival, p)
		if rival^p <= m.doubt && m.beats(loser, winner) {
			loser, winner = winner, loser
		}
		m.losers[node], p = loser, winner
	}
	m.crown(p)
}

func (m *merger) crown(p player) {
	last := m.winner
	m.winner, m.lead = p, 0
	if (last^p)&m.numbers != 0 {
		m.streak = 0
	} else if m.streak++; m.streak >= leadAfter {
		m.findLead()
	}
}

// findLead compares the winner's records with the runner-up's in strides that
// double, and so looks at few of their keys however long the lead is.
func (m *merger) findLead() {
	c, second := m.head(), m.runnerUp()
	rival := &m.cursors[second&m.numbers]
	wins := func(key []byte) bool {
		order := bytes.Compare(key, rival.currentKey())
		return order < 0 || order == 0 && m.winner&m.numbers < second&m.numbers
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
func (m *merger) runnerUp() player {
	best := m.winner
	for node := (len(m.losers) + int(m.winner&m.numbers)) / 2; node > 0; node /= 2 {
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
	if m.combine != nil {
		return m.fillWithSums(dst, size)
	}
	for c := m.head(); err == nil && !c.done() && len(dst)+c.end-c.at <= size; c = m.head() {
		if c.end < m.lead {
			dst = c.appendStretch(dst, min(m.lead, c.at+size-len(dst)))
		} else {
			dst = appendAt(dst, c.data, c.at, c.end)
		}
		err = m.advance()
	}
	return dst, err
}

// fillWithSums folds the records of each key in dst, for as long as their sum keeps its length.
func (m *merger) fillWithSums(dst []byte, size int) (_ []byte, err error) {
	var key, sum []byte // of the last record in dst
	var start int       // of that
	var first player    // which stood for it
	for open := false; err == nil; {
		c := m.head()
		switch {
		case open && m.nextHas(first, key):
			result := m.combine(key, sum, c.data[c.value:c.end:c.end])
			if len(result) != len(sum) {
				dst, err = m.appendResizedSum(dst[:start], first, key, result)
				open = false
				continue
			}
			if len(sum) > 0 && &result[0] != &sum[0] {
				copy(sum, result)
			}
		case c.done(), len(dst)+c.end-c.at > size && len(dst) > 0:
			return dst, nil
		default:
			open, first, start = true, m.winner, len(dst)
			dst = appendAt(dst, c.data, c.at, c.end)
			sumAt := start + c.value - c.at
			key, sum = dst[start+c.key-c.at:sumAt:sumAt], dst[sumAt:]
		}
		err = m.advance()
	}
	return dst, err
}

// appendResizedSum folds the rest of a key's records on the heap. The next one is in sum already.
func (m *merger) appendResizedSum(dst []byte, first player, key, sum []byte) ([]byte, error) {
	m.key = append(m.key[:0], key...)
	for {
		m.sum = append(m.sum[:0], sum...) // It may be the value itself, which the cursor is about to leave.
		if size := len(m.key) + len(m.sum); size > m.limit {
			return dst, tooLarge("a combined record", size, m.limit)
		}
		if err := m.advance(); err != nil {
			return dst, err
		}
		if !m.nextHas(first, m.key) {
			return appendRecord(dst, m.key, m.sum), nil
		}
		c := m.head()
		sum = m.combine(m.key, m.sum, c.recordIn(c.data).Value)
	}
}

// nextHas reports whether the next record has the key that p stood for.
func (m *merger) nextHas(p player, key []byte) bool {
	return m.winner^p <= m.numbers && (m.isExact(p) || bytes.Equal(m.head().currentKey(), key))
}
