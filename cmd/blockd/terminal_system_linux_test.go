//go:build system

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/gotool"
)

// A terminal is the other end of a program's pseudo-terminal.
type terminal struct {
	t    *testing.T
	keys io.Writer

	mu     sync.Mutex
	screen []byte
}

func onTerminal(t *testing.T, cmd *exec.Cmd) *terminal {
	ours, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { ours.Close() })
	must(t, unix.IoctlSetPointerInt(int(ours.Fd()), unix.TIOCSPTLCK, 0))
	must(t, unix.IoctlSetWinsize(int(ours.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 200}))
	number, err := unix.IoctlGetInt(int(ours.Fd()), unix.TIOCGPTN)
	must(t, err)
	theirs, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	defer theirs.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirs, theirs, theirs
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must(t, cmd.Start())
	term := &terminal{t: t, keys: ours}
	go func() { _, _ = io.Copy(term, ours) }() // it ends with the program
	t.Cleanup(func() {
		_ = cmd.Wait() // the test's context has killed it
		if t.Failed() {
			t.Logf("the screen: %q", term.text())
		}
	})
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	term.screen = append(term.screen, p...)
	return len(p), nil
}

func (term *terminal) text() string {
	term.mu.Lock()
	defer term.mu.Unlock()
	return string(term.screen)
}

func (term *terminal) shows(want string) {
	term.t.Helper()
	blocktest.Eventually(term.t, "the terminal shows "+want, func() bool { return strings.Contains(term.text(), want) })
}

func TestShellsCompleteCommandsFlagsAndFiles(t *testing.T) {
	for shell, line := range map[string]string{"bash": "--norc", "zsh": "-f"} {
		t.Run(shell, func(t *testing.T) {
			cmd := inShell(t, shell, line)
			term := onTerminal(t, cmd)
			fmt.Fprintf(term.keys, "eval \"$(blockd completion %s)\"; echo loaded$((6*7))\n", shell)
			term.shows("loaded42")
			// Once the line has been completed, it is given to echo.
			fmt.Fprint(term.keys, "blockd pu\t--dura\tid some-f\t\x01echo $((6*7)) \n")
			term.shows("42 blockd put --durable id some-file.txt")
			fmt.Fprint(term.keys, "~/blockd ser\t--compress=z\t--key-file=some-f\t\x01echo $((6*7)) \n")
			term.shows("/blockd serve --compress=zstd --key-file=some-file.txt\r\n")
		})
	}
	const ask = "blockd completion fish | source; complete -C 'blockd pu'; complete -C 'blockd put --dura'; complete -C 'blockd put id some-f';" +
		"complete -C 'blockd serve --compress=z'; complete -C 'blockd serve --key-file=some-f'"
	if r := daemontest.Run(t, inShell(t, "fish", "--no-config", "-c", ask)); r.Stdout != "put\n--durable\nsome-file.txt\n--compress=zstd\n--key-file=some-file.txt\n" {
		t.Errorf("fish offers %+v", r)
	}
}

// inShell returns a shell that has blockd on its path and in its home, in a directory with one file.
func inShell(t *testing.T, shell string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), shell, args...)
	cmd.Dir = filepath.Dir(writeFile(t, filepath.Join(t.TempDir(), "some-file.txt"), ""))
	home, program := t.TempDir(), daemontest.Command(t).Path
	must(t, os.Symlink(program, filepath.Join(home, "blockd")))
	cmd.Env = []string{"TERM=vt100", "HOME=" + home, "PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH")}
	return cmd
}

func TestATerminalShowsTheProgressOfOneLargeFileAndOfABackup(t *testing.T) {
	dir, file := t.TempDir(), writeFile(t, filepath.Join(t.TempDir(), "large"), string(blocktest.Data(1, 20<<20)))
	for _, args := range [][]string{{"put", "large", file}, {"get", "large", file + ".copy"}, {"backup", t.TempDir()}} {
		cmd := daemontest.Command(t, append(args, "--dir", dir)...)
		onTerminal(t, cmd).shows("% |")
		must(t, cmd.Wait())
	}
}

// It builds in a clone, because the go command finds no commit in one of git's worktrees.
func TestABuildInARepositoryNamesItsCommit(t *testing.T) {
	clone := t.TempDir()
	must(t, exec.CommandContext(t.Context(), "git", "clone", "--quiet", "../..", clone).Run())
	commit, err := exec.CommandContext(t.Context(), "git", "-C", clone, "rev-parse", "HEAD").Output()
	must(t, err)
	version, err := gotool.Run(nil, "run", "-C", clone, "-buildvcs=true", "./cmd/blockd", "--version")
	if err != nil || !strings.HasSuffix(version, " commit "+strings.TrimSpace(string(commit))) {
		t.Errorf("at %s the version is %q, %v", commit, version, err)
	}
}
