//go:build !linux

package sockopt

import "syscall"

// MsgMore exists only on Linux.
const MsgMore = 0

// useReno has nothing to choose from.
func useReno(syscall.RawConn) {}

// These are for speed alone, and only Linux has them.
func quickAck(uintptr) {}
func cork(uintptr)     {}
func uncork(uintptr)   {}
