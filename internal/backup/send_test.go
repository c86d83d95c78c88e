package backup_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/blockd/blockd/internal/backup"
)

// A sluggish snapshot has many segments of zeros, and counts the reads that the receiver has
// had no word of. On a real disk each would be a seek.
type sluggish struct {
	segments      []backup.Segment
	stream        bytes.Buffer
	silent, worst int
}

func (*sluggish) Store() string                { return "sluggish" }
func (s *sluggish) Segments() []backup.Segment { return s.segments }
func (*sluggish) Head(int) []byte              { return nil }
func (*sluggish) Release(int)                  {}
func (*sluggish) Wanted() (int, bool)          { return 0, false }
func (*sluggish) Close()                       {}

func (*sluggish) Documents(context.Context, string) ([]backup.Document, error) { return nil, nil }

func (s *sluggish) ReadAt(context.Context, int, []byte, int64) error {
	s.silent++
	s.worst = max(s.worst, s.silent)
	return nil
}

func (s *sluggish) Write(p []byte) (int, error) {
	s.silent = 0
	return s.stream.Write(p)
}

func TestARepeatIsNotSilentWhileItComparesManyFiles(t *testing.T) {
	s, to := new(sluggish), t.TempDir()
	for i := range 300 {
		s.segments = append(s.segments, backup.Segment{Name: fmt.Sprintf("%012x-00000000.seg", i), Size: 100})
	}
	for _, want := range []int64{300 * 100, 0} {
		report, err := backup.Receive(t.Context(), to, backup.Options{}, func(ctx context.Context, request []byte) (io.ReadCloser, error) {
			return io.NopCloser(&s.stream), backup.Send(ctx, s, bytes.NewReader(request), s)
		})
		if err != nil || report.Sent != want || s.worst > 100 {
			t.Fatalf("%d bytes were sent, with %d reads in silence: %v", report.Sent, s.worst, err)
		}
	}
}
