//go:build spark

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
)

// recipe returns the shell blocks under a heading of docs/spark.md, with the test's own
// paths and ports put in.
func recipe(t *testing.T, heading string, replacements ...string) (blocks []string) {
	text, err := os.ReadFile("../../docs/spark.md")
	must(t, err)
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n##")
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, strings.NewReplacer(replacements...).Replace(match[1]))
	}
	if len(blocks) != 3 {
		t.Fatalf("%q has %d blocks, and not those that serve, set up Spark and submit", heading, len(blocks))
	}
	return blocks
}

// A shell runs lines as a user would, with Spark and blockd on the path.
type shell struct {
	t   *testing.T
	env []string
}

// start returns a process that has a group of its own, and a function that reads its output.
func (s shell) start(dir, lines string) (cmd *exec.Cmd, output func() string) {
	log, err := os.Create(filepath.Join(s.t.TempDir(), "log"))
	must(s.t, err)
	defer log.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), 10*time.Minute)
	cmd = exec.CommandContext(ctx, "sh", "-ec", lines)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, s.env, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	must(s.t, cmd.Start())
	output = func() string {
		text, err := os.ReadFile(log.Name())
		must(s.t, err)
		return string(text)
	}
	s.t.Cleanup(func() {
		cancel()
		if _ = cmd.Wait(); s.t.Failed() {
			text := output()
			s.t.Logf("%s\n%s", lines, text[max(0, len(text)-5000):])
		}
	})
	return cmd, output
}

func (s shell) run(dir, lines string) string {
	cmd, output := s.start(dir, lines)
	must(s.t, cmd.Wait())
	return output()
}

// serve returns when the lines have printed ready.
func (s shell) serve(dir, lines, ready string) *exec.Cmd {
	cmd, output := s.start(dir, lines)
	for deadline := time.Now().Add(2 * time.Minute); !strings.Contains(output(), ready); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("nothing has said %q", ready)
		}
	}
	return cmd
}

// local-cluster would hide what a master and its workers need, and all its executors are on one host.
func TestRealSparkFollowsTheRecipesOnAMasterAndWorkers(t *testing.T) {
	home, env := sparkHome(t, t.TempDir())
	local, master := t.TempDir(), blocktest.FreeAddr(t)
	path := filepath.Dir(daemontest.Command(t).Path) + ":" + home + "/bin:" + os.Getenv("PATH")
	sh := shell{t, append(env, "PATH="+path, "SPARK_LOCAL_DIRS="+local)}
	jar, err := sparktest.Plugin(t.TempDir())
	must(t, err)
	must(t, os.Mkdir(home+"/conf", 0o700))
	writeFile(t, home+"/conf/spark-defaults.conf", strings.Join(jobSettings, "\n")+"\nspark.master=spark://"+master+`
spark.dynamicAllocation.enabled=true
spark.dynamicAllocation.executorIdleTimeout=3s
`)
	port := func(addr string) string {
		_, port, _ := net.SplitHostPort(addr)
		return port
	}
	ours := func(job string) []string {
		http, spark := blocktest.FreeAddr(t), blocktest.FreeAddr(t)
		script, err := filepath.Abs("testdata/" + job)
		must(t, err)
		return []string{
			"--listen :7070", "--listen " + http, "HOST:7070", http, "blockd spark ls\n", "blockd spark ls --server http://" + http + "\n",
			"--memory 256m", "--memory 256m --listen " + http, ":7337", spark, "7337", port(spark),
			"/var/lib/blockd", t.TempDir(), "/data/spark", local, "/usr/share/blockd/blockd-spark.jar", jar, "job.py", script,
		}
	}
	worker := func(host string) *exec.Cmd {
		return sh.serve(home, fmt.Sprintf("SPARK_LOCAL_IP=%[1]s SPARK_LOCAL_HOSTNAME=%[1]s exec spark-class org.apache.spark.deploy.worker.Worker "+
			"--webui-port 0 --cores 1 --memory 1g --work-dir work-%[1]s spark://%s", host, master), "Successfully registered with master")
	}

	dir, service := t.TempDir(), recipe(t, "The shuffle service", ours("spark_jobs.py released")...)
	sh.serve(dir, service[0], "msg=listening")
	sh.run(dir, service[1])
	sh.serve(home, "exec spark-class org.apache.spark.deploy.master.Master --webui-port 0 --host 127.0.0.1 --port "+port(master), "New state: ALIVE")
	worker("127.0.0.1")
	sh.run(dir, service[2])

	dir, plugin := t.TempDir(), recipe(t, "The plugin", ours("spark_plugin_jobs.py workers spark.dynamicAllocation.initialExecutors=2 "+
		"spark.dynamicAllocation.executorIdleTimeout=15s spark.speculation=true spark.speculation.efficiency.enabled=false")...)
	sh.serve(dir, plugin[0], "msg=listening")
	sh.run(dir, plugin[1])
	sh.env = append(sh.env, fmt.Sprint("SECOND_WORKER=", worker("127.0.0.2").Process.Pid))
	if log := sh.run(dir, plugin[2]); !strings.Contains(log, "Shuffle files lost for worker") {
		t.Error("the driver has not heard that the worker is lost")
	}
}
