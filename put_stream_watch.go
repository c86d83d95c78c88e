package blockd

import (
	"io"
	"log/slog"
	"runtime"

	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/forgotten"
)

// A watchedStream is a stream in a user's hands. It is discarded if the user forgets it.
type watchedStream struct {
	stream *stream
	watch  forgotten.Watch
}

func newWatchedStream(s *stream) *watchedStream {
	const message = "a Writer was neither committed nor closed, and is discarded"
	w := &watchedStream{stream: s}
	w.watch.Start(backend.Of(s.put.store).Forgotten, message, slog.String("id", backend.Shown(s.put.id)), s)
	return w
}

func (w *watchedStream) Write(p []byte) (int, error) {
	defer runtime.KeepAlive(w)
	return w.stream.Write(p)
}

func (w *watchedStream) ReadFrom(r io.Reader) (int64, error) {
	defer runtime.KeepAlive(w)
	return w.stream.ReadFrom(r)
}

func (w *watchedStream) Commit() error {
	w.watch.Stop()
	return w.stream.Commit()
}

func (w *watchedStream) Close() error {
	w.watch.Stop()
	return w.stream.Close()
}
