package main

import (
	"fmt"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/app/cli"
	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/internal/app/daemon"
	"github.com/blockd/blockd/net/auth"
)

type accessFlags struct {
	Users       config.Path `placeholder:"FILE" help:"Users and their rights. Without it, whoever can connect may do anything."`
	TLSCert     config.Path `name:"tls-cert" placeholder:"FILE" help:"Certificate chain in PEM. With it, every port speaks TLS."`
	TLSKey      config.Path `name:"tls-key" placeholder:"FILE" help:"Private key of that certificate, in PEM."`
	TLSClientCA config.Path `name:"tls-client-ca" placeholder:"FILE" help:"Authorities whose client certificates name users."`
	TLSCA       config.Path `name:"tls-ca" placeholder:"FILE" help:"Authorities to trust for other nodes (default: the system's)."`
	AllowHost   []string    `placeholder:"NAME" help:"Host name, beside localhost, by which callers without a credential may come over loopback."`
	Insecure    bool        `help:"Listen beyond loopback even without authentication."`
}

func (f *accessFlags) read(in invocation) (a daemon.Access, err error) {
	switch {
	case (f.TLSCert == "") != (f.TLSKey == ""):
		return a, usageError("--tls-cert and --tls-key go together")
	case f.TLSClientCA != "" && (f.TLSCert == "" || f.Users == ""):
		return a, usageError("--tls-client-ca needs --tls-cert, --tls-key and --users")
	}
	f.TLSKey.WarnIfExposed(in.log)
	f.Users.WarnIfExposed(in.log)
	return daemon.Access{Users: string(f.Users), Cert: string(f.TLSCert), Key: string(f.TLSKey), ClientCA: string(f.TLSClientCA), Insecure: f.Insecure}, nil
}

type keyFlags struct {
	KeyFile config.Path `placeholder:"FILE" help:"Key that encrypts the store on disk: 64 hex digits, or 32 raw bytes."`
}

func (f keyFlags) key(in invocation) ([]byte, error) {
	key, err := f.KeyFile.Key(in.log)
	return key, inFlag("--key-file", err)
}

func inFlag(flag string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", flag, err)
}

type rekeyCmd struct {
	dirFlags
	NewKeyFile config.Path `required:"" placeholder:"FILE" help:"The key that is to take its place."`
}

func (*rekeyCmd) Help() string {
	return `Example:

	(umask 077; openssl rand -hex 32 > new.key)
	blockd rekey --dir /var/lib/blockd --key-file old.key --new-key-file new.key`
}

func (c *rekeyCmd) Run(in invocation) error {
	dir, options, err := c.options(in)
	if err != nil {
		return err
	} else if options.Key == nil {
		return usageError("rekey needs the present key in --key-file")
	} else if err := cli.RequireStore(c.Dir); err != nil {
		return err
	}
	newKey, err := c.NewKeyFile.Key(in.log)
	if err != nil {
		return inFlag("--new-key-file", err)
	}
	return blockd.Rekey(dir, options, newKey)
}

type userCmd struct {
	Add    userAddCmd    `cmd:"" help:"Add a user, and print the new token."`
	List   userListCmd   `cmd:"" aliases:"ls" help:"List the users and their own rights."`
	Remove userRemoveCmd `cmd:"" aliases:"rm" help:"Remove a user."`
}

type usersFlags struct {
	Users config.Path `required:"" placeholder:"FILE" help:"The users file."`
}

type userAddCmd struct {
	Name   string   `arg:"" help:"The user's name."`
	View   []string `sep:"none" placeholder:"PREFIX" help:"Let the user read the ids that start with this; an empty one is all. It can be repeated."`
	Modify []string `sep:"none" placeholder:"PREFIX" help:"Let the user also write and delete them. It can be repeated."`
	Admin  bool     `help:"Let the user do anything."`
	Group  []string `placeholder:"NAME" help:"Put the user in a group that the file has."`
	usersFlags
	outputFlags
}

func (*userAddCmd) Help() string {
	return `Example:

	blockd user add ci --users users.toml --modify cache/`
}

func (c *userAddCmd) Run(in invocation) error {
	return c.console(in).AddUser(string(c.Users), auth.User{Name: c.Name, Groups: c.Group, Grant: auth.Grant{View: c.View, Modify: c.Modify, Admin: c.Admin}})
}

type userListCmd struct {
	usersFlags
	outputFlags
}

func (c *userListCmd) Run(in invocation) error { return c.console(in).ListUsers(string(c.Users)) }

type userRemoveCmd struct {
	Name string `arg:"" help:"The user's name."`
	usersFlags
}

func (c *userRemoveCmd) Run() error { return auth.RemoveUser(string(c.Users), c.Name) }
