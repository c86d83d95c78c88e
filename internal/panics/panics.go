// Package panics carries a panic in a user's function from one of blockd's goroutines, where
// it would end the process, to a call that the user has made.
package panics

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// An Error is a panic on its way.
type Error struct {
	value any
	stack []byte
}

func (e *Error) Error() string { return fmt.Sprintf("panic: %v\n\n%s", e.value, e.stack) }

// Unwrap returns the panic's value, if that is an error.
func (e *Error) Unwrap() error {
	err, _ := e.value.(error)
	return err
}

// Run calls f, and then done with its result. If f panics or ends its goroutine, that is an [*Error].
func Run(f func() error, done func(error)) {
	var err error
	var returned bool
	defer func() {
		if !returned {
			value := recover()
			if value == nil {
				value = "runtime.Goexit was called"
			}
			err = &Error{value, debug.Stack()}
		}
		done(err)
	}()
	err = f()
	returned = true
}

// In returns the panic that err carries, or nil.
func In(err error) *Error {
	p, _ := errors.AsType[*Error](err)
	return p
}
