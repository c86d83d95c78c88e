// Wordcount counts the words in the files under a folder, within a memory limit:
// map tasks split files into words, a shuffle brings equal words together, and
// reducers add them up. A word is a run of ASCII letters.
//
//	go run ./examples/wordcount --memory 16MiB "$(go env GOROOT)/src"
//
// With --etcd, several processes that see the same folder share the map tasks. All
// but one get --assist. Any of those may die, and its maps are run again.
//
// It imports only public packages, so its files can be copied into another module.
package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"

	"github.com/alecthomas/kong"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/net/cluster"
	"github.com/blockd/blockd/shuffle"
)

type options struct {
	Folder string   `arg:"" type:"existingdir" help:"Folder whose files are read."`
	Memory size     `default:"64MiB" help:"Memory for the whole job."`
	Etcd   []string `placeholder:"URL" help:"Work with other processes, through this etcd."`
	Assist bool     `help:"Only run map tasks, for another process that prints the counts."`
}

func main() {
	var o options
	parsed := kong.Parse(&o, kong.Description("Count the words in the files under a folder."))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	parsed.FatalIfErrorf(run(ctx, o, os.Stdout))
}

func run(ctx context.Context, o options, stdout io.Writer) (err error) {
	if o.Assist && len(o.Etcd) == 0 {
		return errors.New("--assist needs --etcd")
	}
	dir, err := os.MkdirTemp("", "wordcount-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := blockd.Open(dir, blockd.Options{Memory: int64(o.Memory)})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.Close()) }()

	j := &job{out: bufio.NewWriter(stdout)}
	if j.files, err = listFiles(o.Folder); err != nil {
		return err
	}
	stage := shuffle.Options{Name: "words", Maps: maps, Partitioner: shuffle.Hash(partitions)}
	if len(o.Etcd) > 0 {
		node, err := cluster.Join(ctx, store, cluster.Options{Etcd: o.Etcd, Cluster: "wordcount"})
		if err != nil {
			return err
		}
		defer node.Close()
		if stage.Tracker, err = node.NewTracker(ctx, cluster.TrackerOptions{Name: o.Folder, Maps: maps}); err != nil {
			return err
		}
	}
	if j.words, err = shuffle.Register(store, stage); err != nil {
		return err
	}
	if stage.Tracker != nil {
		if err := j.shareMaps(ctx, stage.Tracker, o.Assist); err != nil {
			return err
		}
	}
	if o.Assist {
		return nil
	}
	err = j.run(ctx)
	return errors.Join(err, j.words.Unregister(context.WithoutCancel(ctx)))
}
