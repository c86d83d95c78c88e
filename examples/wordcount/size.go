package main

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
)

// A size is a number of bytes on the command line. 64m and 64MiB are binary, 64MB is decimal.
type size int64

var (
	loneLetter = regexp.MustCompile(`[0-9. ][kmgtpe]$`)
	bareNumber = regexp.MustCompile(`^[0-9.]+$`)
)

// UnmarshalText is how kong parses the flag.
func (s *size) UnmarshalText(text []byte) error {
	spelling := strings.ToLower(strings.TrimSpace(string(text)))
	if loneLetter.MatchString(spelling) {
		spelling += "ib" // humanize would take it for decimal
	}
	n, err := humanize.ParseBytes(spelling)
	if err != nil || n > math.MaxInt64 || strings.Contains(spelling, ",") {
		return fmt.Errorf("%q is not a size such as 64m, 1.5GiB or 500MB", text)
	}
	if bareNumber.MatchString(spelling) && 0 < n && n < 1<<20 {
		return fmt.Errorf("size %q needs a unit, as in %sm", text, spelling)
	}
	*s = size(n)
	return nil
}
