package mmapdisk

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"math"
	"sync"
	"sync/atomic"
)

// Records are encrypted with AES-256-GCM. Each Open derives a key of its own from
// the data key and a random run id, and numbers the records that it writes. A nonce
// is that number and a chunk's index. So no nonce can repeat, whatever a crash
// loses and wherever compaction moves a block.
const (
	// KeySize is the length of a key, in bytes.
	KeySize = 32

	cipherGCM = 1
	tagSize   = 16
	runSize   = 16
	// An encrypted id is stored as the run id, the record's number and the ciphertext.
	idOverhead = runSize + 8 + tagSize
	idIndex    = math.MaxUint32 // no chunk has it
)

type runID [runSize]byte

// A keyring has the keys of an encrypted disk. Without encryption it is nil.
type keyring struct {
	dataKey     []byte
	fingerprint uint64 // of the data key; never zero

	run     runID
	aead    cipher.AEAD
	records atomic.Uint64
	runs    sync.Map // of runID to cipher.AEAD, for those that have opened an id
}

func newKeyring(dataKey []byte) *keyring {
	k := &keyring{dataKey: dataKey, fingerprint: le.Uint64(derive(dataKey, nil, "blockd fingerprint")) | 1}
	rand.Read(k.run[:])
	k.aead = k.aeadOf(k.run)
	return k
}

func derive(key, salt []byte, purpose string) []byte {
	return must(hkdf.Key(sha256.New, key, salt, purpose, KeySize))
}

func (k *keyring) aeadOf(run runID) cipher.AEAD {
	return must(cipher.NewGCM(must(aes.NewCipher(derive(k.dataKey, run[:], "blockd records")))))
}

// id returns what segments say about their key.
func (k *keyring) id() uint64 {
	if k == nil {
		return 0
	}
	return k.fingerprint
}

// storedLength returns the length of an id as it is stored.
func (k *keyring) storedLength(id []byte) int {
	if k == nil {
		return len(id)
	}
	return len(id) + idOverhead
}

// A recordKey encrypts one record. The zero value stands for none.
type recordKey struct {
	aead   cipher.AEAD
	number uint64
}

func (k *keyring) next() recordKey {
	if k == nil {
		return recordKey{}
	}
	return recordKey{k.aead, k.records.Add(1)}
}

func (k recordKey) nonce(index uint32) []byte {
	return le.AppendUint32(le.AppendUint64(make([]byte, 0, 12), k.number), index)
}

func (k recordKey) seal(dst, chunk []byte, index int) []byte {
	return k.aead.Seal(dst[:0], k.nonce(uint32(index)), chunk, nil)
}

func (k recordKey) open(dst, stored []byte, index int64) ([]byte, bool) {
	chunk, err := k.aead.Open(dst[:0], k.nonce(uint32(index)), stored, nil)
	return chunk, err == nil
}

// authenticated returns what an id's tag also covers: all of a header but where it lies.
func (h *header) authenticated() []byte {
	b := make([]byte, 0, 48)
	for _, field := range [...]uint64{h.Version, h.Generation, uint64(h.Expiry), uint64(h.size), uint64(h.stored)} {
		b = le.AppendUint64(b, field)
	}
	return append(b, h.Tag, uint8(h.codec))
}

// conceal encrypts the id of a header that is otherwise complete.
func (k *keyring) conceal(h *header, key recordKey) {
	if k != nil {
		stored := le.AppendUint64(append(make([]byte, 0, k.storedLength(h.ID)), k.run[:]...), key.number)
		h.ID, h.cipher = key.aead.Seal(stored, key.nonce(idIndex), h.ID, h.authenticated()), cipherGCM
	}
}

// reveal returns a header's Meta with the id in the clear, and the record's key.
// It reports false if the header is not authentic, which no plain one is on an
// encrypted disk.
func (k *keyring) reveal(h *header) (meta Meta, key recordKey, ok bool) {
	if k == nil || h.cipher == 0 {
		return h.Meta, key, k == nil && h.cipher == 0
	}
	if len(h.ID) <= idOverhead {
		return meta, key, false
	}
	run := runID(h.ID)
	known, cached := k.runs.Load(run)
	if !cached {
		known = k.aeadOf(run)
	}
	key, meta = recordKey{known.(cipher.AEAD), le.Uint64(h.ID[runSize:])}, h.Meta
	id, err := key.aead.Open(nil, key.nonce(idIndex), h.ID[runSize+8:], h.authenticated())
	if err != nil {
		return Meta{}, recordKey{}, false
	}
	if !cached {
		k.runs.Store(run, known)
	}
	meta.ID = id
	return meta, key, true
}

// idOf returns the id of a record, or "" if its header is nil or not authentic.
func (k *keyring) idOf(h *header) string {
	if h == nil {
		return ""
	}
	meta, _, ok := k.reveal(h)
	if !ok {
		return ""
	}
	return string(meta.ID)
}
