package crashsim

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
)

// An upload is an edition on its way in, by Put or through a writer.
type upload struct {
	fate              *fate
	edition           *edition
	durable, ifAbsent bool
	streams, sized    bool

	first  *call
	writer *blockd.Writer
	sent   int
}

func drawSize() int {
	switch dice := rand.N(1000); {
	case dice == 0:
		return rand.N(largestBlock)
	case dice < 20:
		return rand.N(200 << 10)
	}
	return rand.N(64 << rand.N(9))
}

func (a *actor) newUpload(f *fate, size int) *upload {
	e := &edition{data: a.supply.draw(size)}
	e.level = []blockd.Level{blockd.MemoryAndDisk, blockd.DiskOnly, blockd.MemoryOnly}[rand.N(11)/5]
	if oneIn(8) {
		e.ttl = time.Duration(1+rand.N(4000)) * time.Millisecond
	}
	return &upload{fate: f, edition: e, durable: e.level != blockd.MemoryOnly && oneIn(4), ifAbsent: oneIn(16), sized: oneIn(2)}
}

func (u *upload) options(caller verdict.Caller) []blockd.PutOption {
	e := u.edition
	options := []blockd.PutOption{blockd.WithLevel(e.level), func(o *backend.PutOptions) { o.Result, o.Caller = &e.result, caller }}
	if u.durable {
		options = append(options, blockd.Durable())
	}
	if u.ifAbsent {
		options = append(options, blockd.IfAbsent(), blockd.WithReplicas(1))
	}
	if u.sized {
		options = append(options, blockd.WithSize(int64(len(e.data))))
	}
	if e.ttl > 0 {
		options = append(options, blockd.WithTTL(e.ttl))
	}
	return options
}

func (a *actor) beginUpload(u *upload, verb string) {
	e := u.edition
	a.uploads = append(a.uploads, u)
	u.first = a.beginWaiting(u.fate.id, fmt.Sprintf("%s %s (%d bytes, %v, ttl %v, durable %t, sized %t, if absent %t)",
		verb, u.fate.id, len(e.data), e.level, e.ttl, u.durable, u.sized, u.ifAbsent))
	u.first.wantsMemory = e.level == blockd.MemoryOnly
}

// endUpload abandons an upload, unless it has been committed.
func (a *actor) endUpload(u *upload) {
	if u.writer != nil {
		u.writer.Close()
	}
	u.first.cancel()
	a.measure()
	a.uploads = slices.DeleteFunc(a.uploads, func(other *upload) bool { return other == u })
}

func (a *actor) put(u *upload) {
	u.sent = len(u.edition.data)
	a.beginUpload(u, "put")
	a.commit(u, u.first, func() error {
		return a.store.Put(u.first.ctx, u.fate.id, u.edition.data, u.options(a.settings.caller)...)
	})
}

// churn puts more than the disk holds, in blocks of which each expires before the next comes.
func (a *actor) churn() {
	limit := a.settings.options.Disk
	if limit != 1<<20 {
		return
	}
	for i := 0; i < 7 && !a.over(); i++ {
		e := &edition{data: a.supply.draw(int(limit / 6)), level: blockd.DiskOnly, ttl: 20 * time.Millisecond}
		a.put(&upload{fate: a.own[i], edition: e})
		time.Sleep(2 * e.ttl)
	}
	a.counts["expired blocks fill the disk"]++
}

// create opens an upload's writer, and reports whether it could.
func (a *actor) create(u *upload) bool {
	u.streams = true
	a.beginUpload(u, "create")
	var err error
	u.writer, err = a.store.Create(u.first.ctx, u.fate.id, u.options(a.settings.caller)...)
	if !a.judgePut(u, u.first, err) {
		a.endUpload(u)
		return false
	}
	return true
}

func (a *actor) startUpload(u *upload) {
	if len(a.uploads) < 3 && a.create(u) {
		a.continueUpload(u)
	}
}

// announceInVain announces a large block, and sends none of it. If that is refused it
// tries smaller ones, to find the size for which the most would have to be evicted.
func (a *actor) announceInVain(f *fate) {
	for size := largestBlock - rand.N(largestBlock/3); size > largestBlock/2 && !a.over(); size -= 32 << 10 {
		u := a.newUpload(f, size)
		u.sized = true
		if a.create(u) {
			time.Sleep(rand.N(time.Second))
			a.endUpload(u)
			a.counts["an upload sends nothing"]++
			return
		}
	}
}

// continueUpload sends some or all of the rest. Then it stalls, gives up or commits.
func (a *actor) continueUpload(u *upload) {
	part := u.edition.data[u.sent:]
	if oneIn(3) {
		part = part[:rand.N(len(part)+1)]
	}
	u.sent += len(part)
	c := a.again(u.first, fmt.Sprintf("write %d bytes of %s", len(part), u.fate.id))
	var err error
	if oneIn(2) {
		_, err = u.writer.Write(part)
	} else {
		_, err = u.writer.ReadFrom(bytes.NewReader(part))
	}
	switch {
	case !a.judgePut(u, c, err) || oneIn(6):
		a.endUpload(u)
	case u.sent < len(u.edition.data):
		a.counts["an upload stalls"]++
	default:
		a.commit(u, a.again(u.first, "commit of "+u.first.name), u.writer.Commit)
	}
}

// judgePut is judge for the calls of an upload, which IfAbsent or MaxBlockSize may refuse.
func (a *actor) judgePut(u *upload, c *call, err error) (heard bool) {
	if u.ifAbsent && errors.Is(err, blockd.ErrExists) && slices.ContainsFunc(u.fate.now, func(e *edition) bool { return !e.absent }) {
		a.end(c, err)
		return false
	}
	known := u.sent
	if u.sized {
		known = len(u.edition.data)
	}
	if limit := a.settings.options.MaxBlockSize; limit > 0 && int64(known) > limit {
		if a.end(c, err); err == nil {
			a.fail(c.id, "%s has passed MaxBlockSize", c.name)
		}
		a.counts["a block is too large"]++
		return false
	}
	return a.judge(c, err)
}

// commit makes the call that publishes an upload, and ends it.
func (a *actor) commit(u *upload, c *call, publish func() error) {
	defer a.endUpload(u)
	e, f := u.edition, u.fate
	e.asked, e.seen, e.expires = c.start, c.start, [2]time.Time{time.Now().Add(e.ttl), time.Now().Add(patience)}
	a.disks.locateOne(f)
	f.changing, f.owed = e, nil
	f.allow(e)
	err := publish()
	a.disks.locateOne(f)
	e.expires[1] = time.Now().Add(e.ttl + time.Millisecond)
	heard := a.judgePut(u, c, err)
	e.acked, e.unacked, f.changing = a.now(), !heard, nil

	if e.level == blockd.MemoryOnly { // It is a delete of all that was on disk.
		e.homes = f.absence().homes
	}
	if !heard {
		a.failedToCommit(u, err)
		return
	}
	a.acknowledged(c)
	if u.ifAbsent {
		a.foundNothing(f)
	}
	if e.result.Version <= a.latest {
		a.fail(f.id, "%s has version %d, and %d has been used", f.id, e.result.Version, a.latest)
	}
	a.latest = e.result.Version
	if a.settings.overHTTP() && e.level != blockd.MemoryOnly {
		f.owed = e
	}

	switch f.become(e); {
	case u.durable:
		e.vouched = c.start
		f.secure(powerCut)
	case e.level == blockd.MemoryOnly:
		f.secure(killAfterFailedSync)
	case e.level == blockd.DiskOnly && !a.disks.anyAway():
		f.secure(kill)
	case e.ttl > 0: // Earlier versions must not outlive it.
		f.after[kill] = []*edition{e, f.absence()}
		f.allow(f.after[kill][1])
	}
}

// failedToCommit notes what a put may have done in spite of an error.
func (a *actor) failedToCommit(u *upload, err error) {
	e, f := u.edition, u.fate
	writesAfterwards := u.durable || e.level == blockd.MemoryOnly || e.ttl > 0 || a.settings.overHTTP()
	switch published := e.result.Version != 0; {
	case published && !a.disks.dead && !writesAfterwards:
		a.fail(f.id, "a put of %s has replaced the block, and yet failed: %v", f.id, err)
	case published:
		f.now = append(f.now, e)
	case !a.disks.dead && !a.disks.faultLingers() && !u.first.gaveUp(err): // It was refused, and has left nothing.
		for o := range f.after {
			f.after[o] = slices.DeleteFunc(f.after[o], func(other *edition) bool { return other == e })
		}
	}
}
