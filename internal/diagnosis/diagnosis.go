// Package diagnosis says in words what is wrong with a store, and what to do about it. The
// status command and the dashboard both show what it says.
package diagnosis

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/blockd/blockd"
)

// A Severity says how bad a problem is.
type Severity string

// The severities, from the worst.
const (
	// Critical means that requests fail, or that blocks are out of reach.
	Critical Severity = "critical"
	// Warning means that some have failed, or soon may.
	Warning Severity = "warning"
	// Notice means that the store does as it was told, at a cost that is worth knowing.
	Notice Severity = "notice"
)

// A Problem is one thing that is wrong now, in whole sentences. Every user may read it, so
// it names no block.
type Problem struct {
	Severity Severity `json:"severity"`
	What     string   `json:"what"`
	Remedy   string   `json:"remedy"`
}

// Sort puts the worst first.
func Sort(problems []Problem) {
	order := []Severity{Critical, Warning, Notice}
	slices.SortStableFunc(problems, func(a, b Problem) int { return slices.Index(order, a.Severity) - slices.Index(order, b.Severity) })
}

// Of returns the problems that one look at a store's figures shows. A [Watch] finds more.
func Of(s blockd.Stats) []Problem { return new(Watch).problems(s, time.Now()) }

func faults(s blockd.Stats) (problems []Problem) {
	for _, dir := range s.Dirs {
		if dir.Error != "" {
			problems = append(problems, Problem{
				Critical, fmt.Sprintf("The directory %s is failing or missing.", dir.Path),
				"The log has the cause. Repair or mount its disk, and restart the daemon. If the disk is gone for good, restart once with --forget-absent-dirs.",
			})
		}
	}
	if s.Damaged > 0 {
		problems = append(problems, Problem{
			Warning, fmt.Sprintf("Damage has cost %s since the store was opened.", Count(s.Damaged, "block")),
			"The log names them, so that they can be put again. Have the disk checked.",
		})
	}
	return problems
}

// certificateNotice is how long before its expiry a certificate becomes a problem.
const certificateNotice = 14 * 24 * time.Hour

// OfCertificate returns the problem, if there is one, of a certificate that is being served.
func OfCertificate(expires, now time.Time) []Problem {
	const remedy = "Replace the files of --tls-cert and --tls-key. The daemon notices that by itself."
	switch when := expires.UTC().Format(time.RFC3339); {
	case now.After(expires):
		return []Problem{{Critical, "The TLS certificate expired at " + when + ", so clients refuse to connect.", remedy}}
	case expires.Sub(now) < certificateNotice:
		return []Problem{{Warning, "The TLS certificate expires at " + when + ".", remedy}}
	}
	return nil
}

// Count returns a number and a noun, such as "1,024 blocks".
func Count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}
