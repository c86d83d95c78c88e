// Package kernelpage says how large the kernel's pages are, so that tests can
// simulate hosts whose pages are larger.
package kernelpage

import "os"

// Size is in bytes. Only tests change it, and only to a multiple. An arena or an
// index reads it once, when it is made.
var Size = os.Getpagesize()
