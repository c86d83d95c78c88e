// Etcd is the server that package etcdtest builds and runs. It takes its settings from
// --config-file as a released etcd does, prints its clients' address when it is
// ready, and stops when its standard input ends, so that it cannot outlive a test.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"go.etcd.io/etcd/server/v3/embed"
)

func main() {
	file := flag.String("config-file", "", "etcd's settings, in YAML or JSON")
	flag.Parse()
	config, err := embed.ConfigFromFile(*file)
	if err != nil {
		log.Fatal(err)
	}
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		log.Fatal(err)
	}
	defer etcd.Close()
	go func() {
		<-etcd.Server.ReadyNotify()
		fmt.Println(etcd.Clients[0].Addr())
	}()
	_, _ = io.Copy(io.Discard, os.Stdin) // an error also means that the test is gone
}
