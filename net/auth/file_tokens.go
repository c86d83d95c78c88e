package auth

import (
	"bytes"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

// RotateToken gives a user of a file a new token, and returns it. The user's other tokens
// end, unless they are to be kept.
func RotateToken(path, name string, keepOld bool) (token string, err error) {
	token = newToken()
	err = editTokens(path, name, func(hashes []string) []string {
		if !keepOld {
			hashes = nil
		}
		return append(hashes, Token(token).token.String())
	})
	if err != nil {
		return "", err
	}
	return token, nil
}

// DropOldTokens ends all of a user's tokens but the newest, which is the last in the file.
func DropOldTokens(path, name string) error {
	return editTokens(path, name, func(hashes []string) []string { return hashes[max(len(hashes)-1, 0):] })
}

var tokensKey = regexp.MustCompile(`(?m)^[ \t]*tokens[ \t]*=[ \t]*\[[^\]]*\]`)

// editTokens changes one list in the text of a file, and leaves the rest as it is.
func editTokens(path, name string, change func(hashes []string) []string) error {
	return edit(path, func(text []byte, want document) ([]byte, error) {
		user, ok := want.Users[name]
		if !ok {
			return nil, fmt.Errorf("there is no user %q", name)
		}
		user.Tokens = change(user.Tokens)
		if len(user.Tokens) == 0 {
			return text, nil
		}
		want.Users[name] = user
		key := `tokens = ["` + strings.Join(user.Tokens, `", "`) + `"]`
		start, end := findTable(text, name)
		text = slices.Concat(text[:start], withTokens(text[start:end], key), text[end:])
		if got, err := decode(text); err != nil || !reflect.DeepEqual(got, want) {
			return nil, fmt.Errorf("user %q is not written as a plain table of its own: change its tokens by hand", name)
		}
		return text, nil
	})
}

// withTokens puts a key in the place of a table's list of tokens, or else after its header.
func withTokens(table []byte, key string) []byte {
	if tokensKey.Match(table) {
		return tokensKey.ReplaceAllLiteral(table, []byte(key))
	}
	header, rest, _ := bytes.Cut(table, []byte("\n"))
	if bytes.HasSuffix(header, []byte("\r")) {
		key += "\r"
	}
	return fmt.Appendf(nil, "%s\n%s\n%s", header, key, rest)
}
