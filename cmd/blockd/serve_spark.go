package main

import (
	"time"

	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/internal/app/daemon"
	"github.com/blockd/blockd/net/spark"
)

type sparkFlags struct {
	SparkListen     string          `placeholder:"HOST:PORT" help:"Serve shuffle data to Spark on this address, such as :7337."`
	SparkDirs       config.List     `placeholder:"DIR,…" help:"Directories under which Spark's executors keep their files; not needed with the plugin."`
	SparkSecretFile config.Path     `placeholder:"FILE" help:"File that holds spark.authenticate.secret, which clients must then know."`
	SparkRemoveIdle config.Duration `placeholder:"DURATION" help:"Remove a Spark application that is idle for this long, such as 72h (default: never)."`
	SparkNoTLS      bool            `name:"spark-no-tls" help:"Keep --tls-cert off Spark's port."`
}

func (f *sparkFlags) read(invocation) (s daemon.Spark, err error) {
	if f.SparkListen == "" && (f.SparkDirs != nil || f.SparkSecretFile != "" || f.SparkRemoveIdle != 0 || f.SparkNoTLS) {
		return s, usageError("the other --spark flags need --spark-listen")
	}
	return daemon.Spark{
		Listen: f.SparkListen, Plain: f.SparkNoTLS, SecretFile: f.SparkSecretFile,
		Options: spark.Options{Dirs: f.SparkDirs, RemoveIdle: time.Duration(f.SparkRemoveIdle)},
	}, nil
}
