package main

import (
	"errors"
	"io/fs"
	"log/slog"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/internal/app/daemon"
	"github.com/blockd/blockd/net/server"
)

type serveCmd struct {
	Dir          config.Dirs          `default:"blockd-data" placeholder:"DIR" help:"Directory of the store (default: ${default}). Repeat it to spread blocks over several disks."`
	Memory       config.Size          `placeholder:"SIZE" help:"Memory for blocks, such as 512m or 4GiB (default: a quarter of the cgroup's limit or of RAM)."`
	Disk         config.Size          `placeholder:"SIZE" help:"Disk space for all directories together (default: no limit)."`
	MaxBlockSize config.Size          `placeholder:"SIZE" help:"Refuse larger blocks, which bounds what one upload can evict (default: no limit)."`
	Quota        config.Quotas        `placeholder:"PREFIX=SIZE[:TTL]" help:"Bound the blocks under a prefix, and give them a default time to live. It can be repeated."`
	WhenFull     config.EvictWhenFull `placeholder:"reject|evict" help:"On a full disk or quota, reject new blocks (the default) or evict the coldest."`
	Compress     blockd.Compression   `default:"none" placeholder:"none|s2|zstd" help:"Codec for blocks on disk (default: ${default})."`
	SyncEvery    config.Duration      `default:"1s" help:"How often to save new blocks; 0 for only under pressure and at exit."`
	Verify       config.VerifyAlways  `placeholder:"first|always" help:"Verify checksums at a chunk's first read from disk (the default), or always."`
	Listen       string               `default:"${address}" placeholder:"HOST:PORT" help:"Address to listen on (default: ${default}). Port 0 picks a free one, and none leaves only --socket."`
	Socket       config.Path          `placeholder:"PATH" help:"Also listen on this Unix socket, where large blocks are read in place."`
	SocketMode   config.Mode          `default:"600" placeholder:"600|660|666" help:"Permissions of that socket (default: ${default}, its owner only)."`
	keyFlags

	ForgetAbsentDirs bool `help:"Give up on the store's directories that are missing or empty. Use it once, after replacing a disk."`

	Bazel       []string      `sep:"none" placeholder:"PREFIX" help:"Apply the rules of a Bazel cache below this prefix. It can be repeated."`
	BazelDigest server.Digest `placeholder:"sha256|blake3" help:"Digest function of those caches (default: sha256)."`

	LogFormat   config.JSONLogs `placeholder:"text|json" help:"Format of the log on standard error (default: text)."`
	LogLevel    config.LogLevel `placeholder:"LEVEL" offer:"debug|info|warn|error" help:"Least level to log: debug, info (the default), warn or error."`
	AccessLog   config.Path     `placeholder:"FILE" help:"Log every request to this file, or with - to standard error."`
	SlowRequest config.Duration `default:"5s" placeholder:"DURATION" help:"Log the requests that take this long (default: ${default}); 0 for none."`

	Check bool `env:"-" help:"Check the settings and the files that they name, and exit."`

	Access  accessFlags  `embed:"" group:"Access:"`
	Cluster clusterFlags `embed:"" group:"Cluster:"`
	Spark   sparkFlags   `embed:"" group:"Spark:"`
}

func (*serveCmd) Help() string {
	return `Examples:

	blockd serve --dir /var/lib/blockd --memory 2g
	blockd serve --disk 100g --when-full evict --users users.toml --listen :7070
	blockd serve --etcd http://127.0.0.1:2379 --replicas 2
	blockd serve --config /etc/blockd/blockd.toml --check`
}

func (c *serveCmd) Run(in invocation) (err error) {
	logs := daemon.NewLogs(in.console.Err, c.LogFormat.On, slog.Level(c.LogLevel))
	in.log = logs.Main
	d := daemon.Config{
		Dir: c.Dir[0], Store: c.storeOptions(in), Listen: c.Listen, Logs: logs, LogSettings: c.logSettings(),
		Reload: in.hangups, Reread: func() (daemon.Settings, error) { return c.reread(in) },
		Socket: daemon.Socket{Path: string(c.Socket), Mode: fs.FileMode(c.SocketMode)},
		Server: server.Options{AllowHosts: c.Access.AllowHost, Bazel: c.Bazel, BazelDigest: c.BazelDigest},
	}
	if d.Store.Key, err = c.key(in); err != nil {
		return err
	}
	if d.Access, err = c.Access.read(in); err != nil {
		return err
	}
	if d.Cluster, err = c.Cluster.read(in, &c.Access); err != nil {
		return err
	}
	if d.Spark, err = c.Spark.read(in); err != nil {
		return err
	}
	if !c.Check {
		return daemon.Run(in.ctx, d)
	}
	if err := errors.Join(config.CheckFile(in.parsed), daemon.Check(d)); err != nil {
		return usageError(err.Error())
	}
	in.console.Note("the settings are sound")
	return nil
}

func (c *serveCmd) storeOptions(in invocation) blockd.Options {
	return blockd.Options{
		Memory: int64(c.Memory), Disk: int64(c.Disk), ExtraDirs: c.Dir[1:], EvictWhenFull: c.WhenFull.On,
		Compression: c.Compress, SyncEvery: time.Duration(c.SyncEvery), VerifyAlways: c.Verify.On, Logger: in.log,
		MaxBlockSize: int64(c.MaxBlockSize), ForgetAbsentDirs: c.ForgetAbsentDirs, Quotas: c.Quota.WhenFull(c.WhenFull),
	}
}

func (c *serveCmd) logSettings() daemon.LogSettings {
	return daemon.LogSettings{Level: slog.Level(c.LogLevel), AccessLog: string(c.AccessLog), SlowRequest: time.Duration(c.SlowRequest)}
}

func (c *serveCmd) reread(in invocation) (daemon.Settings, error) {
	parsed, err := config.Reread(newParser(), in.parsed)
	if err != nil {
		return daemon.Settings{}, err
	}
	now := parsed.Selected().Target.Interface().(serveCmd)
	now.WhenFull = c.WhenFull // That takes a restart, for the quotas as for the disk.
	return daemon.Settings{
		Store: now.storeOptions(in), Logs: now.logSettings(), Changed: config.Changed(in.parsed, parsed), Overridden: config.Overridden(parsed),
	}, nil
}
