//go:build spark

package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/spark"
)

// The JVMs live for seconds, so they skip the costlier compiler and collector.
const quickJVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"

var jobSettings = []string{
	"spark.master=local-cluster[2,1,1024]",
	"spark.executor.memory=512m",
	"spark.driver.host=127.0.0.1",
	"spark.driver.bindAddress=127.0.0.1",
	"spark.ui.enabled=false",
	"spark.master.rest.enabled=false",
	"spark.locality.wait=0",
	// Without these two, executors on one host read each other's files.
	"spark.shuffle.readHostLocalDisk=false",
	"spark.storage.localDiskByExecutors.cacheSize=0",
}

// A job is a run of a script in testdata.
type job struct {
	script, name string // the script is spark_jobs.py unless named
	addr         string // of the shuffle service, if the job is to use one
	settings     []string
	answers      map[string]func()
	about        map[string]func(string) // the answers that take an argument
	killsItself  bool
}

// sparkHome returns an installation that workers and tests can write in, and the
// environment for using it.
func sparkHome(t *testing.T, localDir string) (home string, env []string) {
	installed, err := sparktest.Home()
	must(t, err)
	home = t.TempDir()
	must(t, os.Mkdir(home+"/jars", 0o700))
	jars, jarsErr := filepath.Glob(installed + "/jars/*")
	libraries, librariesErr := filepath.Glob(installed + "/python/lib/*.zip")
	scripts, scriptsErr := filepath.Abs("testdata")
	must(t, errors.Join(jarsErr, librariesErr, scriptsErr))
	for _, path := range append(jars, installed+"/bin", installed+"/python") {
		must(t, os.Symlink(path, home+strings.TrimPrefix(path, installed)))
	}
	return home, append(os.Environ(), "SPARK_HOME="+home, "TMPDIR="+home, "SPARK_LOCAL_DIRS="+localDir,
		"SPARK_LOCAL_IP=127.0.0.1", "SPARK_LOCAL_HOSTNAME=127.0.0.1", "JAVA_TOOL_OPTIONS="+quickJVM+" -Djava.io.tmpdir="+home,
		"PYSPARK_PYTHON=python3", "PYTHONPATH="+strings.Join(append(libraries, filepath.Dir(installed), scripts), ":"), "PYTHONDONTWRITEBYTECODE=1")
}

// run returns Spark's log.
func (j job) run(t *testing.T, localDir string) string {
	home, env := sparkHome(t, localDir)
	script, err := filepath.Abs("testdata/" + cmp.Or(j.script, "spark_jobs.py"))
	must(t, err)
	log, err := os.Create(filepath.Join(home, "log"))
	must(t, err)
	defer log.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "python3", slices.Concat([]string{script, j.name}, jobSettings, j.settings)...)
	if _, port, err := net.SplitHostPort(j.addr); err == nil {
		cmd.Args = append(cmd.Args, "spark.shuffle.service.enabled=true", "spark.shuffle.service.port="+port)
	}
	cmd.Dir, cmd.Env, cmd.Stderr = home, env, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	must(t, errors.Join(inErr, outErr, cmd.Start()))
	defer func() { _ = cmd.Cancel() }() // for JVMs that are left

	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if question, ok := strings.CutPrefix(lines.Text(), "ask: "); ok {
			if what, about, _ := strings.Cut(question, ": "); about == "" {
				j.answers[what]()
			} else {
				j.about[what](about)
			}
			fmt.Fprintln(stdin)
		}
	}
	failure := cmd.Wait()
	if j.killsItself && ctx.Err() == nil && cmd.ProcessState.ExitCode() < 0 {
		failure = nil
	}
	text, err := os.ReadFile(log.Name())
	if err = errors.Join(failure, err); err != nil {
		t.Fatalf("the job: %v\n%s", err, text[max(0, len(text)-12000):])
	}
	return string(text)
}

// A gate keeps Spark's port while the daemon changes, and can hold up a reply
// partway, so that the daemon dies at a known point of a fetch.
type gate struct {
	net.Listener
	daemon atomic.Pointer[string]
	// A reply that takes allowance below zero signals held, and waits for resume.
	allowance    atomic.Int64
	held, resume chan struct{}
	holdOnce     sync.Once
}

func newGate(t *testing.T, daemon string) *gate {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	r := &gate{Listener: l, held: make(chan struct{}), resume: make(chan struct{})}
	r.daemon.Store(&daemon)
	r.allowance.Store(1 << 60)
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			go r.pass(client)
		}
	}()
	return r
}

func (r *gate) pass(client net.Conn) {
	defer client.Close()
	daemon, err := net.Dial("tcp", *r.daemon.Load())
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(daemon, client)
		daemon.Close()
	}()
	for piece := make([]byte, 4096); ; {
		n, err := daemon.Read(piece)
		if r.allowance.Add(-int64(n)) < 0 {
			r.holdOnce.Do(func() { close(r.held) })
			<-r.resume
			return // what was on its way is lost with the daemon
		}
		if _, writeErr := client.Write(piece[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

func TestRealSparkRidesOutLosses(t *testing.T) {
	d := startSpark(t, "--sync-every", "0")
	r := newGate(t, d.addr)
	restart := func() {
		d.Kill()
		d.start()
		r.daemon.Store(new(d.addr))
	}
	log := job{
		name: "losses", addr: r.Addr().String(),
		settings: []string{"spark.shuffle.service.fetch.rdd.enabled=true", "spark.shuffle.service.removeShuffle=true"},
		answers: map[string]func(){
			"batches": func() {
				if s := d.stats(); s.BatchFetches == 0 || s.Executors != 2 {
					t.Errorf("after the query: %+v", s)
				}
			},
			"kill": restart,
			"kill during a fetch": func() {
				if s := d.stats(); s.BlocksSent != 8 || s.SendfileBytes == 0 || s.Registrations != 0 {
					t.Errorf("after the first restart: %+v", s)
				}
				r.allowance.Store(150_000) // inside the second large block
				go func() {
					<-r.held
					restart()
					r.allowance.Store(1 << 60)
					close(r.resume)
				}()
			},
		},
	}.run(t, d.root)
	select {
	case <-r.resume:
	default:
		t.Fatal("no fetch was interrupted")
	}
	if s := d.stats(); s.CachedBlocksSent != 4 || s.FilesRemoved < 12 || s.Diagnoses == 0 || !strings.Contains(log, "DISK_ISSUE") {
		t.Errorf("at the end: %+v; the log names DISK_ISSUE %d times", s, strings.Count(log, "DISK_ISSUE"))
	}
}

// It is long enough for the line break in SASL's password.
const jobSecret = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

var authenticate = []string{"spark.authenticate=true", "spark.authenticate.secret=" + jobSecret}

func startSparkWithSecret(t *testing.T, flags ...string) *sparkDaemon {
	return startSpark(t, append(flags, "--spark-secret-file", writeFile(t, t.TempDir()+"/secret", jobSecret+"\n"))...)
}

func runShuffle(t *testing.T, d *sparkDaemon, want func(spark.Stats) bool, settings ...string) {
	job{name: "shuffle", addr: d.addr, settings: append(settings, authenticate...)}.run(t, d.root)
	if s := d.stats(); s.Registrations != 2 || s.Refused+s.Denied != 0 || !want(s) {
		t.Errorf("%+v", s)
	}
}

func TestRealSparkWithSASLAndTheOldProtocol(t *testing.T) {
	runShuffle(t, startSparkWithSecret(t), func(s spark.Stats) bool { return s.BlocksSent > 0 && s.NamedFetches == s.Fetches },
		"spark.shuffle.useOldFetchProtocol=true")
}

func encrypted(s spark.Stats) bool { return s.BlocksSent > 0 && s.SendfileBytes == 0 }

func TestRealSparkWithAES1FetchingToDisk(t *testing.T) {
	runShuffle(t, startSparkWithSecret(t), func(s spark.Stats) bool { return encrypted(s) && s.BlocksStreamed == s.BlocksSent },
		"spark.network.crypto.enabled=true", "spark.network.crypto.saslFallback=false", "spark.network.maxRemoteBlockSizeFetchToMem=1")
}

func TestRealSparkWithAES2ReadingNeighboursFiles(t *testing.T) {
	runShuffle(t, startSparkWithSecret(t), func(s spark.Stats) bool { return s.DirLookups > 0 && s.BlocksSent == 0 },
		"spark.network.crypto.enabled=true", "spark.network.crypto.saslFallback=false", "spark.network.crypto.authEngineVersion=2",
		"spark.shuffle.readHostLocalDisk=true", "spark.storage.localDiskByExecutors.cacheSize=1000")
}

func TestRealSparkWithTLS(t *testing.T) {
	certificate, key, _ := tlsFiles(t)
	keys, trust := filepath.Join(t.TempDir(), "keys.p12"), filepath.Join(t.TempDir(), "trust.p12")
	for _, args := range [][]string{ // Spark's own ports need a key too
		{"-genkeypair", "-keystore", keys, "-keyalg", "EC", "-dname", "CN=127.0.0.1"},
		{"-exportcert", "-keystore", keys, "-file", keys + ".der"},
		{"-importcert", "-keystore", trust, "-alias", "spark", "-file", keys + ".der"},
		{"-importcert", "-keystore", trust, "-alias", "blockd", "-file", certificate},
	} {
		if out, err := exec.Command("keytool", append(args, "-storepass", "password", "-noprompt")...).CombinedOutput(); err != nil {
			t.Fatalf("keytool: %v: %s", err, out)
		}
	}
	runShuffle(t, startSparkWithSecret(t, "--tls-cert", certificate, "--tls-key", key), encrypted,
		"spark.ssl.rpc.enabled=true", "spark.ssl.rpc.keyStore="+keys, "spark.ssl.rpc.keyStorePassword=password",
		"spark.ssl.rpc.trustStore="+trust, "spark.ssl.rpc.trustStorePassword=password")
}

func TestRealSparkIsRefusedWhatIsUnsupported(t *testing.T) {
	d := startSparkWithSecret(t)
	job{name: "refusals", addr: d.addr, settings: authenticate}.run(t, d.root)
	if s := d.stats(); s.Registrations != 2 || s.Denied != 4 || !strings.Contains(d.Log(), "3DES") || !strings.Contains(d.Log(), "GCM") {
		t.Errorf("%+v", s)
	}
}
