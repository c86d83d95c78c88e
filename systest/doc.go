// Package systest holds the tests that need a large library of their own: the
// dashboard in a browser, and clusters under faults with a check of their histories.
// It is a separate module, so that a program that imports blockd inherits neither
// those libraries nor the etcd server, which is built from the directory etcd.
//
// The tests need the programs chromium and etcd:
//
//	go test -C systest -tags system .
package systest
