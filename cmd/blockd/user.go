package main

import (
	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/net/auth"
)

type userCmd struct {
	Add    userAddCmd    `cmd:"" help:"Add a user, and print the new token."`
	List   userListCmd   `cmd:"" aliases:"ls" help:"List the users and their own rights."`
	Remove userRemoveCmd `cmd:"" aliases:"rm" help:"Remove a user."`
	Rotate userRotateCmd `cmd:"" help:"Give a user a new token, and print it."`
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

type userRotateCmd struct {
	Name    string `arg:"" help:"The user's name."`
	KeepOld bool   `xor:"old" env:"-" help:"Let the old tokens go on working, until --drop-old."`
	DropOld bool   `xor:"old" env:"-" help:"Make no token, and end all but the newest."`
	usersFlags
	outputFlags
}

func (*userRotateCmd) Help() string {
	return `Examples:

	blockd user rotate ci --users users.toml
	blockd user rotate ci --users users.toml --keep-old
	blockd user rotate ci --users users.toml --drop-old`
}

func (c *userRotateCmd) Run(in invocation) error {
	if c.DropOld {
		return auth.DropOldTokens(string(c.Users), c.Name)
	}
	return c.console(in).RotateToken(string(c.Users), c.Name, c.KeepOld)
}
