package main

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/bench/harness"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A bareLog is the least that keeps blocks on disk: one allocated file, to which groups of
// blocks and their checksums are appended. It has no index, and keeps no copy in memory.
type bareLog struct {
	fd    int
	end   int64
	parts [][]byte
	sums  []byte
}

func newBareLogs(env *harness.Env, count int) (logs []*bareLog, err error) {
	dir, err := env.TempDir()
	if err != nil {
		return nil, err
	}
	for range count {
		f, err := os.CreateTemp(dir, "bare")
		if err != nil {
			return nil, err
		}
		env.Cleanup(f.Close)
		logs = append(logs, &bareLog{fd: int(f.Fd())})
	}
	return logs, prime(env)
}

// append writes count blocks with one call, and has the device start on them.
func (l *bareLog) append(first, count, size int) error {
	l.parts, l.sums = l.parts[:0], l.sums[:0]
	for i := range count {
		block := payload(first+i, size)
		l.parts = append(l.parts, block)
		l.sums = binary.LittleEndian.AppendUint32(l.sums, crc32.Checksum(block, castagnoli))
	}
	n, err := unix.Pwritev(l.fd, append(l.parts, l.sums), l.end)
	if err != nil {
		return err
	}
	from := l.end
	l.end += int64(n)
	if n < mib {
		return nil
	}
	return unix.SyncFileRange(l.fd, from, int64(n), unix.SYNC_FILE_RANGE_WRITE)
}

// bareSpill has two writers append a MiB at a time, each to a file of its own, and then sync.
func bareSpill(size int) func(*harness.Env) (harness.Sample, error) {
	return func(env *harness.Env) (harness.Sample, error) {
		loop := harness.Loop{Workers: 2, Ops: 4 * budget(env) / mib, Size: mib}
		logs, err := newBareLogs(env, loop.Workers)
		if err != nil {
			return nil, err
		}
		return env.Measure(func() (harness.Work, error) {
			for _, l := range logs {
				if err := unix.Fallocate(l.fd, 0, 0, int64(loop.Ops/loop.Workers+1)*mib); err != nil {
					return harness.Work{}, err
				}
			}
			group := mib / size
			work, err := loop.Run(func(worker, i int) error { return logs[worker].append(i*group, group, size) })
			work.Ops *= int64(group)
			return work, errors.Join(err, unix.Fdatasync(logs[0].fd), unix.Fdatasync(logs[1].fd))
		})
	}
}

// bareDurable appends a block for each of the loop's writers and then syncs, over and over.
// Large blocks go in two halves, so that one is written while the other is synced.
func bareDurable(puts harness.Loop) func(*harness.Env) (harness.Sample, error) {
	halves := 1 + min(puts.Size/mib, 1)
	blocks := puts.Workers / halves
	rounds := harness.Loop{Workers: halves, Ops: puts.Ops / blocks, Limit: puts.Limit, Size: blocks * puts.Size}
	group := min(max(mib/puts.Size, 1), blocks)
	return func(env *harness.Env) (harness.Sample, error) {
		logs, err := newBareLogs(env, halves)
		if err != nil {
			return nil, err
		}
		return env.Measure(func() (harness.Work, error) {
			for _, l := range logs {
				if err := unix.Fallocate(l.fd, 0, 0, int64(puts.Ops/halves)*int64(puts.Size+4)); err != nil {
					return harness.Work{}, err
				}
			}
			work, err := rounds.Run(func(half, round int) error {
				for i := 0; i < blocks; i += group {
					if err := logs[half].append(round*blocks+i, group, puts.Size); err != nil {
						return err
					}
				}
				return unix.Fdatasync(logs[half].fd)
			})
			work.Ops *= int64(blocks)
			return work, err
		})
	}
}
