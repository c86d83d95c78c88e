package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/blockd/blockd"
)

// Check reads every block of a store, lists the damage, and fails if there is any.
func (c Console) Check(ctx context.Context, dir string, options blockd.Options) error {
	report, err := blockd.Check(ctx, dir, options)
	if err != nil {
		return err
	}
	var lines strings.Builder
	for _, damage := range report.Damage {
		where := damage.File
		if damage.ID != "" {
			where += fmt.Sprintf(": block %q", damage.ID)
		}
		fmt.Fprintln(&lines, printable(where+": "+damage.Problem))
	}
	if err := c.print(report, lines.String()); err != nil {
		return err
	}
	checked := fmt.Sprintf("%s (%s)", english.Plural(int(report.Blocks), "sound block", ""), size(report.Bytes))
	if len(report.Damage) > 0 {
		return fmt.Errorf("%s, and damage in %s", checked, english.Plural(len(report.Damage), "place", ""))
	}
	c.Note("%s, and no damage", checked)
	return nil
}
