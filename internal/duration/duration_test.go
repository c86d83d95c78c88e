package duration

import (
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1H 30m": 90 * time.Minute, "7d": 168 * time.Hour, "7\u00a0D": 168 * time.Hour, "1.5d": 36 * time.Hour,
		"1d12h": 36 * time.Hour, "0d": 0, "106751d": 106751 * 24 * time.Hour,
		"": refused, "d": refused, "7": refused, "1d2": refused, "1h2d": refused, "1d1d": refused, "-1d": refused, "1d-1h": refused,
		"7days": refused, "106752d": refused, "106751d24h": refused,
	} {
		got, err := Parse(text)
		if err != nil {
			got = refused
		}
		if got != want {
			t.Errorf("%q: %v, %v; want %v", text, got, err, want)
		}
	}
}
