package backup

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/klauspost/compress/s2"
	"golang.org/x/sync/errgroup"
)

// Options is blockd.BackupOptions.
type Options struct{ Progress func(sent, total int64) }

// Report is blockd.BackupReport.
type Report struct{ Files, Bytes, Sent int64 }

// An Exchange takes a request to [Send], and returns the stream. That must end with ctx.
type Exchange func(ctx context.Context, request []byte) (io.ReadCloser, error)

// syncsAtOnce is how many files may be being synced while the next one arrives.
const syncsAtOnce = 4

// Receive makes dir a copy of a store.
func Receive(ctx context.Context, dir string, options Options, exchange Exchange) (Report, error) {
	t, err := openTarget(dir)
	if err != nil {
		return Report{}, err
	}
	defer t.close()
	request, err := t.request(ctx)
	if err != nil {
		return Report{}, err
	}
	stream, err := exchange(ctx, request)
	if err != nil {
		return Report{}, err
	}
	defer stream.Close()

	r := &receiver{target: t, frames: frameReader{from: bufio.NewReader(stream)}, progress: options.Progress, segments: map[string]bool{}}
	r.syncs.SetLimit(syncsAtOnce)
	err = r.receiveAll()
	if err := errors.Join(err, r.syncs.Wait()); err != nil {
		return r.report, err
	}
	return r.report, t.commit(r.segments, r.documents)
}

// request lists what the directory has, and what an earlier try has left.
func (t *target) request(ctx context.Context) ([]byte, error) {
	var request bytes.Buffer
	lines := json.NewEncoder(&request)
	if err := lines.Encode(greeting{version, t.path}); err != nil {
		return nil, err
	}
	for name, path := range t.held {
		held, err := holdingOf(name, path)
		if err := errors.Join(err, lines.Encode(held), ctx.Err()); err != nil {
			return nil, err
		}
	}
	return request.Bytes(), nil
}

type receiver struct {
	target   *target
	frames   frameReader
	progress func(sent, total int64)
	syncs    errgroup.Group

	plan      plan
	segments  map[string]bool // those of the snapshot
	documents []Document
	report    Report
}

func (r *receiver) receiveAll() error {
	if err := r.receiveOrigin(); err != nil {
		return err
	}
	for {
		k, payload, err := r.frames.next()
		switch {
		case err != nil:
		case k == segmentFrame:
			err = r.receiveSegment(payload)
		case k == planFrame:
			err = r.receivePlan(payload)
		case k == documentFrame:
			err = r.receiveDocument(payload)
		case k == endFrame:
			return nil
		default:
			err = errGarbled
		}
		if err != nil {
			return err
		}
	}
}

func (r *receiver) receiveOrigin() error {
	k, payload, err := r.frames.next()
	if err != nil {
		return err
	}
	o, err := decode[origin](payload)
	switch {
	case err != nil || k != originFrame:
		return errGarbled
	case o.Version != version:
		return fmt.Errorf("it is sent in version %d, and this release reads %d", o.Version, version)
	case o.Store == "":
		return errGarbled
	}
	return r.target.claim(o.Store)
}

func (r *receiver) receivePlan(payload []byte) (err error) {
	if r.plan, err = decode[plan](payload); err != nil {
		return err
	}
	r.advance(0)
	return r.target.discardStaged(func(name string) bool { return r.segments[name] || slices.Contains(r.plan.Grown, name) })
}

func (r *receiver) advance(bytes int64) {
	r.report.Sent += bytes
	if r.progress != nil {
		r.progress(r.report.Sent, r.plan.Bytes)
	}
}

func (r *receiver) receiveDocument(payload []byte) error {
	document, err := decode[Document](payload)
	if err != nil || !documentName.MatchString(document.Name) {
		return errGarbled
	}
	r.documents = append(r.documents, document)
	return nil
}

func (r *receiver) receiveSegment(payload []byte) error {
	c, err := decode[change](payload)
	if err != nil || !segmentName.MatchString(c.Name) || r.segments[c.Name] || min(c.Start, c.Room, c.Kept) < 0 || max(c.Start, c.Kept) > c.Size {
		return errGarbled
	}
	if size, err := s2.DecodedLen(c.Head); err != nil || int64(size) > min(c.Start, maxPayload) {
		return errGarbled
	}
	head, err := s2.Decode(nil, c.Head)
	if err != nil {
		return errGarbled
	}
	r.segments[c.Name] = true
	r.report.Files++
	r.report.Bytes += c.Size
	if c.Kept == c.Size {
		return r.target.stageHead(c.Name, head)
	}

	f, err := r.target.begin(c)
	if err != nil {
		return err
	}
	if err := r.fill(f, c, head); err != nil {
		return errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	r.syncs.Go(func() error { return r.target.finish(f, c.Name) })
	return nil
}

func (r *receiver) fill(f *os.File, c change, head []byte) error {
	if _, err := f.WriteAt(head, 0); err != nil {
		return err
	}
	for off := max(c.Start, c.Kept); off < c.Size; {
		k, data, err := r.frames.next()
		if err != nil {
			return err
		}
		if k != dataFrame || int64(len(data)) > c.Size-off {
			return errGarbled
		}
		if _, err := f.WriteAt(data, off); err != nil {
			return err
		}
		off += int64(len(data))
		r.advance(int64(len(data)))
	}
	return leaveRoom(f, c.Segment)
}
