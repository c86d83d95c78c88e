// Package crashsim takes a store through crashes and sick disks, and checks its promises
// against a model.
//
// A seed is one store, with one to three directories, and all of its lives. In each life
// a few actors make random calls, the disks may give one kind of trouble, and then the
// store is closed or its process dies in the middle of a file call. After that the power
// may fail too. Time is synctest's, the files are in memory, and each seed is a process
// built by package replay, so it does the same on every run.
//
// # Parts
//
//	simulation  the lives of one store
//	diary       the trace of all that happens, and the report of a failure
//	settings    the options of the store, and of each life
//	disks       delay, fail and hang file calls, remove files and kill the process
//	actor       makes calls on ids of its own
//	fate        says what an id may hold: now, and after each kind of outage
//	call        checks that a call ends in time
//	excuses     says which errors a call may return
//	verdicts    says what a Sync may answer, and what its answer promises
//	bounds      checks memory and disk, and knows when either was short
//
// Only one goroutine runs at a time, and it gives way only where it might block or takes a
// mutex. So the parts share their state without locks. It may change during any call on the
// store or on its files.
//
// The tests add the files in testdata to the store, to build the program for a seed.
//
// # Running it
//
//	go test ./internal/testkit/crashsim -run NoPromise -timeout 0 -crashes 200000
//	go test ./internal/testkit/crashsim -run NoPromise -crashes 1 -seed 17 -events -v
//
// The second prints every call and file call of one seed.
package crashsim
