package cli

import (
	"fmt"
	"strings"

	"github.com/blockd/blockd/net/auth"
)

// AddUser adds a user to a file, and prints nothing but the token.
func (c Console) AddUser(path string, user auth.User) error {
	token, err := auth.AddUser(path, user)
	if err != nil {
		return err
	}
	return c.print(map[string]string{"name": user.Name, "token": token}, token+"\n")
}

// ListUsers prints a line for each user of a file.
func (c Console) ListUsers(path string) error {
	rules, err := auth.Load(path)
	if err != nil {
		return err
	}
	var lines strings.Builder
	for _, user := range rules.Users() {
		line := user.Name
		if user.Admin {
			line += "  admin"
		}
		for i, list := range [][]string{user.Modify, user.View, user.Groups} {
			if len(list) > 0 {
				line += fmt.Sprintf("  %s %q", [...]string{"modify", "view", "groups"}[i], list)
			}
		}
		fmt.Fprintln(&lines, printable(line))
	}
	return c.print(append([]auth.User{}, rules.Users()...), lines.String())
}
