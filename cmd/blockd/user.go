package main

import (
	"github.com/blockd/blockd/internal/app/config"
	"github.com/blockd/blockd/net/auth"
)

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
