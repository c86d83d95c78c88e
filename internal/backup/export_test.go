package backup

import (
	"errors"
	"testing"
)

// ErrCutOff ends a commit that [CutCommitAfter] has limited.
var ErrCutOff = errors.New("cut off")

// CutCommitAfter lets commits take so many more steps, or any number if that is negative.
func CutCommitAfter(t *testing.T, steps int) {
	t.Cleanup(func() { beforeStep = func() error { return nil } })
	beforeStep = func() error {
		if steps--; steps == -1 {
			return ErrCutOff
		}
		return nil
	}
}
