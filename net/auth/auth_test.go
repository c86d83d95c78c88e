package auth_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/net/auth"
)

var must = blocktest.Must

// The hash is that of the token "abc".
const file = `# Ours.
[anonymous]
view = ["public/"]

[groups.builders]
modify = ["cache/"]

[users."*"]
view = ["shared/"]

[users.ci] # the build farm
tokens = ["SHA256:BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD"]
groups = [
  "builders",
]
view = ["logs/"]

# Has a certificate.
[users.root]
admin = true
`

func TestRights(t *testing.T) {
	for _, text := range []string{file, "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n")} {
		rules, err := auth.Parse([]byte(text))
		must(t, err)
		for credential, want := range map[auth.Credential]string{
			{}:                        "view public/a",
			auth.Token("abc"):         "view public/a view shared/a view logs/a modify cache/a",
			auth.Certificate("ci"):    "view public/a view shared/a view logs/a modify cache/a",
			auth.Certificate("root"):  "modify public/a modify shared/a modify logs/a modify cache/a modify cache",
			auth.Certificate("*"):     "nobody",
			auth.Certificate("other"): "nobody",
			auth.Token(""):            "nobody",
			auth.Token("abd"):         "nobody",
		} {
			rights, ok := rules.Rights(credential)
			var got []string
			for _, id := range []string{"public/a", "shared/a", "logs/a", "cache/a", "cache"} {
				switch {
				case !ok:
					got = []string{"nobody"}
				case rights.MayModify(id) && rights.MayView(id):
					got = append(got, "modify "+id)
				case rights.MayView(id):
					got = append(got, "view "+id)
				}
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%v may %q, want %q", credential, got, want)
			}
		}
	}
}

func TestPrefixesAgreeWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	word := func() string { return fmt.Sprintf("%04b", random.IntN(16))[:random.IntN(5)] }
	for range 500 {
		granted := []string{word() + "0", word() + "1", word()}
		rules, err := auth.Parse(fmt.Appendf(nil, "[anonymous]\nview = [%q, %q, %q]", granted[0], granted[1], granted[2]))
		must(t, err)
		rights, _ := rules.Rights(auth.Credential{})
		id, prefix := word()+word(), word()
		starts := func(p string) bool { return strings.HasPrefix(id, p) }
		visible := rights.Visible(prefix)
		listed := len(slices.DeleteFunc(slices.Clone(visible), func(p string) bool { return !starts(p) }))
		if may := slices.ContainsFunc(granted, starts); rights.MayView(id) != may || listed > 1 || (listed == 1) != (may && starts(prefix)) || !slices.IsSorted(visible) {
			t.Fatalf("with %q, id %q and prefix %q: visible %q", granted, id, prefix, visible)
		}
	}
}

func TestABadFileNamesTheCauseAndNoToken(t *testing.T) {
	for text, cause := range map[string]string{
		"[users.a]\nveiw = []":                  `line 2: unknown key "users.a.veiw"`,
		"[users.a]\ntokens = ['blockd_SECRET']": "takes hashes",
		"[users.a]\nview = 'a/'":                `line 2: view: expected a list such as ["a", "b"]`,
		"[users.a]\nadmin = 'yes'":              "line 2: admin: expected true or false",
		"[users.a]\nadmin =\u00a0true":          "line 2: admin: there is a no-break space",
		"[users.a]\ntokens = [blockd_SECRET]":   "line 2",
		"[users.a]\ngroups = ['b']":             "has no table",
		"[anonymous]\nmodify = ['']":            "unknown key",
		"[users.'*']\ntokens = []":              "neither tokens",
		"[users.' a']":                          "no user's name",
		"version = 2":                           "version 2",
	} {
		if _, err := auth.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%q: got %v, want %q", text, err, cause)
		}
	}
}

func TestEditsKeepTheRest(t *testing.T) {
	path := filepath.Join(t.TempDir(), "users.toml")
	must(t, os.WriteFile(path, []byte(file), 0o640))
	name := func(i int) string { return fmt.Sprint(`a "b".c] `, i) }
	tokens := make([]string, 8)
	blocktest.InParallel(t, len(tokens), func(i int) (err error) {
		tokens[i], err = auth.AddUser(path, auth.User{Name: name(i), Grant: auth.Grant{Modify: []string{"it's\n["}}})
		return err
	})
	rules, err := auth.Load(path)
	must(t, err)
	for i, token := range tokens {
		if rights, ok := rules.Rights(auth.Token(token)); !ok || rights.User() != name(i) || !rights.MayModify("it's\n[x") {
			t.Errorf("the token of %s does not work", name(i))
		}
		must(t, auth.RemoveUser(path, name(i)))
	}
	_, addErr := auth.AddUser(path, auth.User{Name: "ci"})
	must(t, auth.RemoveUser(path, "ci"))
	text, err := os.ReadFile(path)
	must(t, err)
	info, err := os.Stat(path)
	must(t, err)
	before, _, _ := strings.Cut(file, "[users.ci]")
	_, after, _ := strings.Cut(file, "\n# Has")
	want := before + "\n# Has" + after
	if strings.TrimSpace(string(text)) != strings.TrimSpace(want) || info.Mode() != 0o640 || addErr == nil || auth.RemoveUser(path, "ci") == nil {
		t.Errorf("mode %v, %v:\n%s", info.Mode(), addErr, text)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(file))
	f.Fuzz(func(t *testing.T, text []byte) {
		if rules, err := auth.Parse(text); err == nil {
			if anonymous, _ := rules.Rights(auth.Credential{}); anonymous.Admin() || anonymous.MayModifyAny() {
				t.Error("an anonymous caller may write")
			}
		}
	})
}

func TestRotatingATokenChangesNothingElseInTheFile(t *testing.T) {
	hashes := regexp.MustCompile(`(?i)tokens = \["sha256:[0-9a-f]{64}"\]\r?\n`)
	for _, text := range []string{file, strings.TrimSpace(file), strings.ReplaceAll(file, "\n", "\r\n")} {
		path := filepath.Join(t.TempDir(), "users.toml")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		for _, name := range []string{"ci", "root"} { // the second has no token yet
			token, err := auth.RotateToken(path, name, false)
			must(t, err)
			rules, err := auth.Load(path)
			must(t, err)
			_, oldWorks := rules.Rights(auth.Token("abc"))
			if rights, ok := rules.Rights(auth.Token(token)); !ok || rights.User() != name || oldWorks {
				t.Errorf("the new token is not %s's, or the old one works", name)
			}
		}
		after, err := os.ReadFile(path)
		if must(t, err); hashes.ReplaceAllString(string(after), "") != hashes.ReplaceAllString(text, "") {
			t.Errorf("the file has become:\n%s", after)
		}
	}
}
