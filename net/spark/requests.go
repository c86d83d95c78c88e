package spark

import (
	"fmt"

	"github.com/blockd/blockd/net/spark/internal/localdirs"
	"github.com/blockd/blockd/net/spark/internal/protocol"
)

// answer replies to a frame, or returns an error. If that is a lasting one,
// nothing has been written. Every block message passes the same two checks here.
func (c *conn) answer(f *protocol.Frame, p *payload) error {
	switch {
	case !c.trusted:
		return refusef("the service has a secret, and the client needs spark.authenticate")
	case f.Type == protocol.ChunkRequest || f.Type == protocol.StreamRequest:
		return c.sendChunk(f)
	case f.Type != protocol.RPC: // only merging sends the other three to a service
		return refusal{protocol.ErrPushMerge}
	}
	message, err := protocol.ParseMessage(f.Body)
	if err != nil {
		return refusal{err}
	}
	if app := message.Application(); c.auth.Done && string(app) != c.auth.App {
		return refusef("the connection belongs to application %q, not %q", c.auth.App, app)
	}

	var body []byte
	switch m := message.(type) {
	case *protocol.Fetch:
		body, err = c.openStream(m, p)
	case *protocol.Register:
		err = c.register(m)
	case *protocol.Remove:
		body, err = c.remove(m)
	case *protocol.Diagnose:
		body, err = c.diagnose(m)
	case *protocol.GetDirs:
		return c.sendDirs(f, m)
	}
	if err != nil {
		return err
	}
	return c.out.put(f.AppendResponse(c.out.headerRoom(), body))
}

func (c *conn) register(m *protocol.Register) error {
	r := record{Version: recordVersion, App: string(m.App), Executor: string(m.Executor), Subdirs: m.Subdirs}
	for dir := range m.Dirs.All() {
		r.Dirs = append(r.Dirs, string(dir))
	}
	if err := c.service.registry.add(c.ctx, r); err != nil {
		return fmt.Errorf("register executor %q of application %q: %w", r.Executor, r.App, err)
	}
	c.service.counts.registrations.Add(1)
	c.service.noisy.Info("registered a Spark executor", "app", r.App, "executor", r.Executor, "dirs", r.Dirs)
	return nil
}

func (c *conn) sendDirs(f *protocol.Frame, m *protocol.GetDirs) error {
	c.service.counts.dirLookups.Add(1)
	var found []*protocol.ExecutorDirs
	seen := map[*executor]bool{}
	for id := range m.Executors.All() {
		e, err := c.service.registry.use(protocol.Target{App: m.App, Executor: id}, c.begun)
		if err != nil {
			return err
		}
		if !seen[e] {
			seen[e] = true
			found = append(found, &e.ExecutorDirs)
		}
	}
	return f.WriteDirs(&c.out, found)
}

// remove deletes nothing unless every name is one that it may delete.
func (c *conn) remove(m *protocol.Remove) ([]byte, error) {
	e, err := c.service.registry.use(m.Target, c.begun)
	if err != nil {
		return nil, err
	}
	for name := range m.Files.All() {
		if err := localdirs.CheckName(string(name)); err != nil {
			return nil, err
		}
	}
	var n int32
	for name := range m.Files.All() {
		removed, err := c.service.files.Remove(c.ctx, e.layout, string(name))
		if err != nil {
			return nil, err
		}
		if removed {
			n++
			c.service.counts.removed.Add(1)
		}
	}
	return protocol.Removed(n), nil
}
