//go:build system

package exampletest

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
)

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func shell(t *testing.T, script string) string {
	out, err := exec.Command("bash", "-euo", "pipefail", "-c", "export LC_ALL=C; "+script).Output()
	blocktest.Must(t, err)
	return string(out)
}

func goSources(t *testing.T) (folder string, counts []string) {
	// sed ends each file with a newline, so that no word spans two.
	return strings.TrimSpace(shell(t, "go env GOROOT")) + "/src",
		sortedLines(shell(t, `find "$(go env GOROOT)/src/" -type f -exec sed -s '$a\' {} + | tr -cs A-Za-z '\n' | grep . | sort | uniq -c`))
}

func TestTheGoSourcesCountAsWithTheShellsTools(t *testing.T) {
	folder, want := goSources(t)
	program := filepath.Join(t.TempDir(), "wordcount")
	shell(t, "go build -o "+program+" ../../examples/wordcount")
	same := func(t *testing.T, got []string) {
		if len(want) < 100_000 || !slices.Equal(got, want) {
			t.Errorf("counted %d words and the shell %d, or the counts differ", len(got), len(want))
		}
	}
	t.Run("alone", func(t *testing.T) { same(t, sortedLines(shell(t, program+" --memory=16MiB "+folder))) })

	t.Run("three processes, one killed", func(t *testing.T) {
		etcd := etcdtest.Start(t).URL
		command := func(flags ...string) *exec.Cmd {
			cmd := exec.CommandContext(t.Context(), program, append(flags, "--memory=16MiB", "--etcd", etcd, folder)...)
			cmd.Env, cmd.Stderr = append(os.Environ(), "TMPDIR="+t.TempDir()), t.Output()
			return cmd
		}
		victim, assistant, printer := command("--assist"), command("--assist"), command()
		victim.Stderr = nil
		log, err := victim.StderrPipe()
		blocktest.Must(t, errors.Join(err, victim.Start()))
		lines := bufio.NewScanner(log)
		mapped := func() bool { return lines.Scan() && strings.Contains(lines.Text(), "mapped") }
		if !mapped() { // so it has an output that nobody else can have won
			t.Fatalf("the first process said %q", lines.Text())
		}
		var counts strings.Builder
		printer.Stdout = &counts
		blocktest.Must(t, errors.Join(assistant.Start(), printer.Start()))
		if !mapped() || victim.Process.Kill() != nil || victim.Wait() == nil {
			t.Fatal("the first process was not killed midway")
		}
		blocktest.Must(t, errors.Join(printer.Wait(), assistant.Wait()))
		same(t, sortedLines(counts.String()))
	})
}
