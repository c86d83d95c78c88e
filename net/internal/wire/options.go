package wire

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/duration"
)

// DecodePut reads the options of a put. It checks the spelling only: whether the
// values make sense is for the store to say.
func DecodePut(query url.Values, header http.Header) (o backend.PutOptions, err error) {
	if query.Has("level") {
		var level blockd.Level
		if err := level.UnmarshalText([]byte(query.Get("level"))); err != nil {
			return o, err
		}
		o.Level = uint8(level)
	}
	if o.Durable, err = Bool(query, "durable"); err != nil {
		return o, err
	}
	o.HasTTL = query.Has("ttl")
	if o.HasTTL {
		if o.TTL, err = duration.Parse(query.Get("ttl")); err != nil {
			return o, badValue(query, "ttl", duration.Examples)
		}
	}
	o.HasSize = query.Has("size")
	if o.HasSize {
		if o.Size, err = Int(query, "size", 0); err != nil {
			return o, err
		}
	}
	if query.Has("replicas") {
		replicas, err := Int(query, "replicas", 1)
		if err != nil {
			return o, err
		}
		o.HasReplicas, o.Replicas = true, int(replicas)
	}
	if query.Has("min-replicas") {
		least, err := Int(query, "min-replicas", 1)
		if err != nil {
			return o, err
		}
		o.MinReplicas = int(least)
	}
	match := header.Get("If-None-Match")
	o.IfAbsent = match == "*"
	if match != "" && !o.IfAbsent {
		return o, fmt.Errorf("%w: If-None-Match on a put must be *, not %q", blockd.ErrInvalidOption, match)
	}
	return o, nil
}

// Bool returns the value of a parameter that is false when absent.
func Bool(query url.Values, name string) (bool, error) {
	if !query.Has(name) {
		return false, nil
	}
	value, err := strconv.ParseBool(word(query, name))
	if err != nil {
		return false, badValue(query, name, "true or false")
	}
	return value, nil
}

// Int returns the value of a parameter that must be least or more.
func Int(query url.Values, name string, least int64) (int64, error) {
	value, err := strconv.ParseInt(word(query, name), 10, 64)
	if err != nil || value < least {
		return 0, badValue(query, name, fmt.Sprintf("a whole number from %d up", least))
	}
	return value, nil
}

func word(query url.Values, name string) string {
	return strings.ToLower(strings.TrimSpace(query.Get(name)))
}

func badValue(query url.Values, name, want string) error {
	return fmt.Errorf("%w: %s is %q: use %s", blockd.ErrInvalidOption, name, query.Get(name), want)
}
