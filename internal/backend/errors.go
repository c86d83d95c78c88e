package backend

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ErrInvalidID is blockd.ErrInvalidID.
var ErrInvalidID = errors.New("invalid block id")

const (
	// MaxIDLength is blockd.MaxIDLength.
	MaxIDLength = 1024
	// maxHiddenLength leaves room for a user's id inside a hidden one.
	maxHiddenLength = 2047
)

// CheckID is [CheckUserID], except that a call that is [Inside] may name hidden ids.
func CheckID(ctx context.Context, id string) error {
	if IsHidden(id) && len(id) <= maxHiddenLength && IsInside(ctx) {
		return nil
	}
	return CheckUserID(id)
}

// CheckUserID is blockd.CheckID.
func CheckUserID(id string) error {
	switch {
	case id == "":
		return fmt.Errorf("%w: it is empty", ErrInvalidID)
	case len(id) > MaxIDLength:
		return fmt.Errorf("%w: it has %d bytes and the limit is %d", ErrInvalidID, len(id), MaxIDLength)
	}
	for i, r := range id {
		if r >= ' ' && r <= '~' {
			continue
		}
		if unicode.IsControl(r) {
			return fmt.Errorf("%w %q: control character at byte %d", ErrInvalidID, id, i)
		}
		if _, size := utf8.DecodeRuneInString(id[i:]); size == 1 {
			return fmt.Errorf("%w %q: not UTF-8 at byte %d", ErrInvalidID, id, i)
		}
	}
	return nil
}

// A CallError names the call, and the id or prefix, that an error belongs to. It is
// formatted only when printed, because misses are common and mostly ignored.
type CallError struct {
	call, subject string
	err           error
}

func (e *CallError) Error() string {
	if e.subject == "" {
		return fmt.Sprintf("%s: %v", e.call, e.err)
	}
	// The cause may have come from a server, or from another node, that names the call too.
	name := fmt.Sprintf("%s %q: ", e.call, Shown(e.subject))
	return name + strings.ReplaceAll(e.err.Error(), name, "")
}

func (e *CallError) Unwrap() error { return e.err }

// Failed returns err as a [CallError]. It leaves alone nil, an invalid id, which may
// be too long to quote, and an error that already names the same call and subject.
func Failed(call, subject string, err error) error {
	if err == nil || errors.Is(err, ErrInvalidID) {
		return err
	}
	named, ok := err.(*CallError) //nolint:errorlint // only the outermost would repeat itself
	if ok && named.call == call && Shown(named.subject) == subject {
		return err
	}
	return &CallError{call, subject, err}
}

// Cause returns err without the [CallError] around it, whose subject may mean nothing to a user.
func Cause(err error) error {
	if named, ok := err.(*CallError); ok { //nolint:errorlint // only the outermost is to go
		return named.err
	}
	return err
}
