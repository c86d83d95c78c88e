// Holder views the block that its arguments name, a daemon's address and an id. It prints
// the block's checksum, and keeps the view until standard input ends.
package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"os"

	"github.com/blockd/blockd/net/client"
)

func main() {
	ctx := context.Background()
	c, err := client.Dial(ctx, os.Args[1], client.Options{})
	if err != nil {
		log.Fatal(err)
	}
	err = c.View(ctx, os.Args[2], func(b []byte) error {
		fmt.Println(crc32.ChecksumIEEE(b))
		_, err := io.Copy(io.Discard, os.Stdin)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}
