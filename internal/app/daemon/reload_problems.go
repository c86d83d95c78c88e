package daemon

import (
	"slices"
	"strings"

	"github.com/blockd/blockd/internal/diagnosis"
	"github.com/blockd/blockd/net/server"
)

// An outcome is what a reload has left undone. A signal has no answer, so the status gives it.
type outcome struct {
	unreadable       bool
	failed, deferred []string // the names of settings
}

// problems takes nil for no reload at all.
func (o *outcome) problems() (problems []diagnosis.Problem) {
	if o == nil {
		return nil
	}
	note := func(severity diagnosis.Severity, what, remedy string) {
		problems = append(problems, diagnosis.Problem{Severity: severity, What: what, Remedy: remedy})
	}
	if o.unreadable {
		note(diagnosis.Warning, "The config file could not be reloaded, so the daemon keeps its settings.",
			"The log names the mistake, which would also keep the daemon from starting. Mend it, and reload again.")
	}
	if o.failed != nil {
		note(diagnosis.Warning, "The last reload could not apply these settings: "+strings.Join(o.failed, ", ")+".",
			"The log says why. Change them and reload again, or restart the daemon.")
	}
	if o.deferred != nil {
		note(diagnosis.Notice, "These settings have changed in the config file, and are not in force: "+strings.Join(o.deferred, ", ")+".",
			"Restart the daemon to apply them.")
	}
	return problems
}

// extension tells where the daemon differs from what its files say.
func (r *reloader) extension(g guard) server.Extension {
	return server.Extension{Name: "reload", Problems: func() []server.Problem {
		return slices.Concat(g.rules.problems(), g.tls.problems(), g.sparkSecret.problems(), r.last.Load().problems())
	}}
}
