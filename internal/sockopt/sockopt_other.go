//go:build !linux

package sockopt

import "syscall"

// MsgMore exists only on Linux.
const MsgMore = 0

// useReno has nothing to choose from.
func useReno(syscall.RawConn) {}
