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
	return c.printToken(user.Name, token)
}

// RotateToken gives a user a new token, and prints nothing but that.
func (c Console) RotateToken(path, name string, keepOld bool) error {
	token, err := auth.RotateToken(path, name, keepOld)
	if err != nil {
		return err
	}
	return c.printToken(name, token)
}

func (c Console) printToken(name, token string) error {
	return c.print(map[string]string{"name": name, "token": token}, token+"\n")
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
		line += labelled("modify", user.Modify) + labelled("view", user.View) + labelled("groups", user.Groups)
		fmt.Fprintln(&lines, printable(line))
	}
	return c.print(append([]auth.User{}, rules.Users()...), lines.String())
}

// labelled returns a list after its label, or nothing for an empty list.
func labelled(label string, list []string) string {
	if len(list) == 0 {
		return ""
	}
	return fmt.Sprintf("  %s %q", label, list)
}
