package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/usage"
	"github.com/blockd/blockd/net/client"
)

// Usage prints what each prefix one level down holds, and then the sum.
func (c Console) Usage(ctx context.Context, store Store, prefix string) error {
	report, err := sumUsage(ctx, store, prefix)
	if err != nil {
		return err
	}
	var text strings.Builder
	line := func(u blockd.Usage, name string) {
		fmt.Fprintf(&text, "%9s  %9d  %s\n", size(u.Bytes), u.Blocks, printable(name))
	}
	fmt.Fprintf(&text, "%9s  %9s  %s\n", "SIZE", "BLOCKS", "PREFIX")
	rest := report.Usage
	for _, part := range report.Prefixes {
		line(part.Usage, part.Prefix)
		rest.Blocks, rest.Bytes = rest.Blocks-part.Blocks, rest.Bytes-part.Bytes
	}
	switch {
	case report.Omitted > 0:
		line(rest, fmt.Sprintf("(%d smaller prefixes, and other blocks)", report.Omitted))
	case rest.Blocks > 0 && len(report.Prefixes) > 0:
		line(rest, "(other blocks)")
	}
	line(report.Usage, "(total of "+cmp.Or(prefix, "all")+")")
	return c.print(report, text.String())
}

// sumUsage has the daemon do the work, unless there is none or it is too old for that.
func sumUsage(ctx context.Context, store Store, prefix string) (usage.Report, error) {
	if daemon, ok := store.(*client.Client); ok {
		ctx, cancel := context.WithTimeout(ctx, silentWork)
		defer cancel()
		report, err := call[usage.Report](ctx, daemon, http.MethodGet, "/v1/usage?prefix="+url.QueryEscape(prefix))
		if !errors.Is(err, errors.ErrUnsupported) {
			return report, err
		}
	}
	return usage.Sum(prefix, store.List(ctx, prefix))
}
