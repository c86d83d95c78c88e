package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/blockd/blockd"
)

// Quotas is a repeatable flag of PREFIX=SIZE or PREFIX=SIZE:TTL.
type Quotas []blockd.Quota

// Decode implements kong.MapperValue.
func (q *Quotas) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("quota")
	if err != nil {
		return err
	}
	for _, text := range textsOf(token) {
		quota, err := parseQuota(text)
		if err != nil {
			return fmt.Errorf("quota %q: %w", text, err)
		}
		*q = append(*q, quota)
	}
	return nil
}

func parseQuota(text string) (blockd.Quota, error) {
	equals := strings.LastIndexByte(text, '=') // a prefix may have one too
	prefix := strings.TrimSpace(text[:max(equals, 0)])
	if prefix == "" {
		return blockd.Quota{}, errors.New("write PREFIX=SIZE or PREFIX=SIZE:TTL, as in team-a/=100g:7d")
	}
	if strings.Contains(prefix, "=") && strings.Contains(prefix, ",") {
		return blockd.Quota{}, errors.New("this looks like several: repeat the flag, or give a list in the config file")
	}
	var size Size
	var ttl Duration
	sizeText, ttlText, hasTTL := strings.Cut(text[equals+1:], ":")
	err := size.UnmarshalText([]byte(sizeText))
	if err == nil && hasTTL {
		err = ttl.UnmarshalText([]byte(ttlText))
	}
	return blockd.Quota{Prefix: prefix, Size: int64(size), TTL: time.Duration(ttl)}, err
}

// WhenFull returns the quotas, all of which evict or none.
func (q Quotas) WhenFull(evict EvictWhenFull) (quotas []blockd.Quota) {
	for _, quota := range q {
		quota.Evict = evict.On
		quotas = append(quotas, quota)
	}
	return quotas
}
