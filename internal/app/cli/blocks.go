package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/blockd/blockd"
)

// List prints the ids under prefix as they come, with size, tier and any expiry if long.
// An id has no control characters, so it is printed as it is, fit for a script.
func (c Console) List(ctx context.Context, store Store, prefix string, long bool) error {
	out := bufio.NewWriter(c.Out)
	defer out.Flush()
	punctuation := "["
	for info, err := range store.List(ctx, prefix) {
		if err != nil {
			return err
		}
		switch {
		case c.JSON:
			err = printElement(out, punctuation, info)
			punctuation = ","
		case long:
			_, err = fmt.Fprintf(out, "%12d  %-6s  %s%s\n", info.Size, info.Tier, info.ID, expiry(info))
		default:
			_, err = fmt.Fprintln(out, info.ID)
		}
		if err != nil {
			return err
		}
	}
	if c.JSON {
		fmt.Fprintln(out, strings.TrimSuffix(punctuation, ",")+"]")
	}
	return out.Flush()
}

// expiry is what follows an id in a long listing. It begins with a tab, which no id has.
func expiry(info blockd.Info) string {
	if info.Expires.IsZero() {
		return ""
	}
	return "\texpires " + info.Expires.Local().Format(time.RFC3339)
}

// printElement prints one block of a JSON array, after the bracket or comma before it.
func printElement(out io.Writer, punctuation string, info blockd.Info) error {
	encoded, err := json.Marshal(info)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "%s%s", punctuation, encoded)
	return err
}

// Stat describes a block.
func (c Console) Stat(ctx context.Context, store Store, id string) error {
	info, err := store.Stat(ctx, id)
	if err != nil {
		return err
	}
	var f fields
	f.add("id", "%s", info.ID)
	f.add("size", "%d (%s)", info.Size, size(info.Size))
	f.add("tier", "%s", info.Tier)
	f.add("level", "%s", info.Level)
	f.add("version", "%d", info.Version)
	if !info.Expires.IsZero() {
		f.add("expires", "%s", info.Expires.Local().Format(time.RFC3339))
	}
	if info.Nodes != nil {
		f.add("nodes", "%s", strings.Join(info.Nodes, ", "))
	}
	return c.print(info, f.text.String())
}
