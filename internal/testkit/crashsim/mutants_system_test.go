//go:build system

package crashsim

import (
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/replay"
)

// mutants each take one safeguard out of the store, and say how that has to show.
var mutants = map[string]struct {
	replay.Edit
	symptom string
}{
	"a Sync keeps quiet about a loss": {
		replay.Edit{File: "sync.go", Old: "return s.table.losses.Judge(writes)", New: "return nil"},
		`^\S+ (is missing|has \d+ bytes)|^\S+ \S+ failed for no reason: .*the file is missing`,
	},
	"a Sync over HTTP forgets a crash": {
		replay.Edit{File: "sync.go", Old: "err = s.journal.crashes.Judge(writes)", New: "err = nil"},
		`^a Sync has succeeded, though an outage took`,
	},
	"a durable put goes to a removed file": {
		replay.Edit{File: "mmapdisk/sync.go", Old: "err == nil && s.dir.lacks(ctx, s.name)", New: "false"},
		`^\S+ is missing|^\S+ \S+ failed for no reason: .*the file is missing`,
	},
	"a file that refuses writes keeps its marks": {
		replay.Edit{File: "mmapdisk/write_marks.go", Old: "keptBeside := s.deadList != nil", New: "keptBeside := false"},
		`^.* failed for no reason: .*operation not permitted`,
	},
	"a hung directory stays in use": {
		replay.Edit{File: "mmapdisk/dir_watch.go", Old: "l.withdraw(dir, hung, watched.ErrHung)", New: ""},
		`^.* for a directory that should be set aside`,
	},
	"an announced size evicts": {
		replay.Edit{File: "put_stream_room.go", Old: "return s.disk.Admit(w.ctx, len(p.id), p.size)", New: "defer p.discard(); return p.reserveDisk(w.ctx)"},
		`^\S+ is missing.*\n.*EvictWhenFull true`,
	},
	"expired blocks keep their room": {
		replay.Edit{File: "tier_disk.go", Old: "o.table.expiryDue(time.Now())", New: "o.table.expiryDue(time.Time{})"},
		`^put .*ttl 20ms.* failed for no reason: .*disk full|^\S+ is missing.*\n.*EvictWhenFull true`,
	},
}

func TestEachMutantIsCaughtByASeedThatReplays(t *testing.T) {
	for name, mutant := range mutants {
		t.Run(name, func(t *testing.T) {
			program := build(t, mutant.Edit)
			seed, first := wantFailure(t, program, mutant.symptom)
			problem, _, _ := strings.Cut(first.Failure, "\n")
			t.Logf("-seed %d: %s", seed, problem)
			if again := simulate(t.Context(), program, seed, nil); again.Digest != first.Digest || again.Failure != first.Failure {
				t.Errorf("the seed failed first with\n%s\nand then with\n%s", first.Failure, again.Failure)
			}
		})
	}
}
