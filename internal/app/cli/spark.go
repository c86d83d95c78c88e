package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/spark"
)

const sparkAppsPath = "/v1/spark/apps"

type sparkApps struct{ Apps []spark.App }

// SparkApps lists the applications that a daemon's shuffle service knows.
func (c Console) SparkApps(ctx context.Context, daemon *client.Client) error {
	list, err := call[sparkApps](ctx, daemon, http.MethodGet, sparkAppsPath)
	if err != nil {
		return err
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "APPLICATION\tEXECUTORS\tFILES\tSIZE\tACTIVE\tRUN")
	for _, a := range list.Apps {
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%s\t%s\n", printable(a.ID), a.Executors, a.Files, size(a.Bytes), a.Active.Local().Format(time.RFC3339), cmp.Or(printable(a.Run), "-"))
		if a.Error != "" {
			c.Note("%s: some files are not counted: %s", a.ID, a.Error)
		}
	}
	table.Flush()
	return c.print(list.Apps, text.String())
}

// RemoveSparkApp deletes an application's files and forgets its executors.
func (c Console) RemoveSparkApp(ctx context.Context, daemon *client.Client, id string) error {
	a, err := call[spark.App](ctx, daemon, http.MethodDelete, sparkAppsPath+"/"+id)
	if err != nil {
		return err
	}
	switch {
	case c.JSON:
	case a.Run != "":
		c.Note("deleted %s (%s)", english.Plural(int(a.Files), "map output", ""), size(a.Bytes))
	default:
		c.Note("deleted %s (%s), forgot %s", english.Plural(int(a.Files), "file", ""), size(a.Bytes), english.Plural(a.Executors, "executor", ""))
	}
	return c.print(a, "")
}
