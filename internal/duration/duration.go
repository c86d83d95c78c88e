// Package duration reads lengths of time as people type them.
package duration

import (
	"errors"
	"math"
	"strings"
	"time"
)

// Examples is for messages about a duration that could not be read.
const Examples = "a duration such as 500ms, 90s, 12h or 7d"

// Parse is [time.ParseDuration] in any letter case and with any spaces. The text may begin
// with a number of days, which have 24 hours each.
func Parse(text string) (time.Duration, error) {
	text = strings.ToLower(strings.Join(strings.Fields(text), ""))
	days, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		return time.ParseDuration(text)
	}
	hours, daysErr := time.ParseDuration(days + "h")
	more, restErr := time.ParseDuration("0s" + rest)
	if daysErr != nil || restErr != nil || strings.Trim(days, "0123456789.") != "" || hours > (math.MaxInt64-more)/24 {
		return 0, errors.New("it is not " + Examples)
	}
	return 24*hours + more, nil
}
