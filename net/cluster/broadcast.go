package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
)

// A value is cut into about this many pieces, within bounds. With fewer, readers that
// start together would all turn to the origin for the same ones.
const (
	broadcastPieces   = 64
	minBroadcastPiece = 64 << 10
	maxBroadcastPiece = 4 << 20
)

// A manifest is the block that makes a broadcast visible. The catalogue has the
// pieces' checksums.
type manifest struct {
	Prefix string `json:"prefix"`
	Pieces int    `json:"pieces"`
}

func (m manifest) piece(i int) string { return fmt.Sprintf("%s%x", m.Prefix, i) }

// broadcastID returns the id of the manifest, with which those of the pieces start.
func broadcastID(name string) string { return backend.Kept + "broadcast/" + name + "\x01" }

// Broadcast offers size bytes from value to all nodes, under a name that must be
// free. They stay on this node until others read them.
func (n *Node) Broadcast(ctx context.Context, name string, value io.Reader, size int64) error {
	if err := blockd.CheckID(name); err != nil {
		return err
	}
	if size < 0 {
		return backend.Failed("broadcast", name, fmt.Errorf("%w: the size is negative", blockd.ErrInvalidOption))
	}
	ctx = backend.Inside(ctx)
	m := manifest{Prefix: broadcastID(name) + rand.Text() + "/"}
	err := n.putBroadcast(ctx, name, m, value, size)
	if err != nil && !errors.Is(err, blockd.ErrUnavailable) {
		_, _ = n.DeletePrefix(context.WithoutCancel(ctx), m.Prefix) // DeleteBroadcast takes what is left
	}
	return backend.Failed("broadcast", name, err)
}

// putBroadcast puts the pieces, and then the manifest that counts them.
func (n *Node) putBroadcast(ctx context.Context, name string, m manifest, value io.Reader, size int64) error {
	pieceSize := min(max(size/broadcastPieces, minBroadcastPiece), maxBroadcastPiece)
	for left := size; left > 0; left -= pieceSize {
		o := backend.PutOptions{Replicas: 1, HasSize: true, Size: min(left, pieceSize)}
		p, err := n.beginPut(ctx, m.piece(m.Pieces), o, withReaders)
		if err != nil {
			return err
		}
		if err := p.copyFrom(io.LimitReader(value, o.Size)); err != nil {
			return err
		}
		m.Pieces++
	}
	return n.put(ctx, broadcastID(name), encode(m), backend.PutOptions{Replicas: 1, IfAbsent: true}, withReaders)
}

// ReadBroadcast writes a value to w. It first copies the pieces that this node
// lacks, in random order and from other readers where it can, and is a source for
// each from then on.
func (n *Node) ReadBroadcast(ctx context.Context, name string, w io.Writer) error {
	if err := blockd.CheckID(name); err != nil {
		return err
	}
	return backend.Failed("read broadcast", name, n.readBroadcast(backend.Inside(ctx), name, w))
}

func (n *Node) readBroadcast(ctx context.Context, name string, w io.Writer) error {
	var text bytes.Buffer
	if err := n.writePiece(ctx, broadcastID(name), &text); err != nil {
		return err
	}
	if err := n.fetchPiece(ctx, broadcastID(name)); err != nil {
		return err
	}
	m := decode[manifest](text.Bytes())
	for _, i := range mathrand.Perm(m.Pieces) {
		if err := n.fetchPiece(ctx, m.piece(i)); err != nil {
			return err
		}
	}
	for i := range m.Pieces {
		if err := n.writePiece(ctx, m.piece(i), w); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) fetchPiece(ctx context.Context, id string) error {
	return n.pull(ctx, id, 0, func(e entry) []Member {
		r := n.roster.Load()
		return append(n.nearestFirst(r.live(e.holders[1:])), r.live(e.holders[:1])...) // the origin comes last
	})
}

func (n *Node) writePiece(ctx context.Context, id string, w io.Writer) error {
	block, err := n.Get(ctx, id)
	if err != nil {
		return err
	}
	defer block.Close()
	_, err = block.WriteTo(w)
	return err
}

// DeleteBroadcast deletes a value on every node, as [Node.DeletePrefix] does.
func (n *Node) DeleteBroadcast(ctx context.Context, name string) error {
	if err := blockd.CheckID(name); err != nil {
		return err
	}
	deleted, err := n.DeletePrefix(backend.Inside(ctx), broadcastID(name))
	if err == nil && deleted == 0 {
		err = blockd.ErrNotFound
	}
	return backend.Failed("remove broadcast", name, err)
}
