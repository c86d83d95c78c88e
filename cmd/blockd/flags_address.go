package main

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

// checkAddresses has each flag that takes HOST:PORT refuse another form while it is parsed,
// when the error can still name the line of a config file.
func checkAddresses(parser *kong.Kong) error {
	for _, command := range parser.Model.Leaves(false) {
		for _, flag := range command.Flags {
			if flag.PlaceHolder == "HOST:PORT" {
				flag.Mapper = kong.MapperFunc(decodeAddress)
			}
		}
	}
	return nil
}

// decodeAddress leaves it to the daemon to say where an address may be empty or "none".
func decodeAddress(ctx *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("address", &text); err != nil {
		return err
	}
	target.SetString(text)
	address := strings.TrimSpace(text)
	switch {
	case strings.Contains(address, "://"):
		return fmt.Errorf("%q is a URL: give only its host and port", text)
	case strings.Contains(address, ":"), address == "", strings.EqualFold(address, "none"):
		return nil
	}
	port := "7070"
	if _, err := strconv.ParseUint(address, 10, 16); err == nil {
		port = address
	}
	return fmt.Errorf(`missing port or host in %q: write "127.0.0.1:%s", or ":%[2]s" for all of this machine's addresses`, text, port)
}
