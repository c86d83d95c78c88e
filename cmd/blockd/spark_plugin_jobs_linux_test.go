//go:build spark

package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/certtest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/sparktest"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/spark"
)

// pluginJob returns a job of testdata/spark_plugin_jobs.py. Unless the settings name a
// master, its tasks run in the driver, which fetches from blockd all the same.
func pluginJob(t *testing.T, name string, daemons []*pluginDaemon, settings ...string) job {
	jar, err := sparktest.Plugin(t.TempDir())
	must(t, err)
	var urls []string
	for _, d := range daemons {
		urls = append(urls, d.URL)
	}
	return job{script: "spark_plugin_jobs.py", name: name, settings: slices.Concat(
		[]string{"spark.master=local[2]"}, sparktest.PluginSettings(jar, urls...), settings)}
}

func wantNoBlocks(t *testing.T, c *client.Client) {
	for info, err := range c.List(t.Context(), "") {
		t.Errorf("left: %s, error %v", info.ID, err)
	}
}

func TestRealSparkPluginRidesOutTheLossOfExecutorsAndANode(t *testing.T) {
	nodes := startNodesForPlugin(t, etcdtest.Start(t))
	j := pluginJob(t, "losses", nodes, "spark.master=local-cluster[2,1,1024]")
	j.answers = map[string]func(){"kill a node": nodes[0].Kill}
	j.run(t, t.TempDir())
	if a, b := nodes[1].stats(), nodes[2].stats(); a.BlocksSent+b.BlocksSent != 3*9*2 || a.Refused+b.Refused > 0 {
		t.Errorf("%+v\n%+v", a, b)
	}
	wantNoBlocks(t, nodes[1].Client())
}

func TestRealSparkPluginMakesUpForReplicasThatAnOutageHasCost(t *testing.T) {
	etcd := etcdtest.Start(t)
	first, second := startForPlugin(t, "--etcd", etcd.URL, "--lease", "2s"), startForPlugin(t, "--etcd", etcd.URL, "--lease", "2s")
	second.Stop()
	j := pluginJob(t, "outage", []*pluginDaemon{first, second})
	j.answers = map[string]func(){"swap the nodes": func() {
		second.start()
		c := second.Client()
		blocktest.Eventually(t, "every block has two replicas", func() bool {
			for info, err := range c.List(t.Context(), "spark/") {
				if err != nil || len(info.Nodes) != 2 {
					return false
				}
			}
			return true
		})
		first.Kill()
	}}
	j.run(t, t.TempDir())
	wantNoBlocks(t, second.Client())
}

// A securedCluster has users, TLS and both secrets.
type securedCluster struct {
	t        *testing.T
	nodes    []*pluginDaemon
	token    string
	trusted  *tls.Config
	settings []string
}

func startSecuredCluster(t *testing.T) *securedCluster {
	dir := t.TempDir()
	authority := certtest.New()
	certificate, key := pemFiles(t, dir, authority, "node")
	secret := writeFile(t, dir+"/secret", "\ufeff"+jobSecret+"\r\n")
	c := &securedCluster{t: t, token: addUser(t, dir+"/users", "spark", "--modify", "spark/")}
	c.trusted = authority.Config("")
	ca := writeFile(t, dir+"/authority", string(authority.Cert))
	c.settings = []string{"spark.blockd.token=" + c.token, "spark.blockd.secret.file=" + secret, "spark.blockd.tls.ca=" + ca}
	c.nodes = startNodesForPlugin(t, etcdtest.Start(t), "--users", dir+"/users", "--tls-cert", certificate, "--tls-key", key,
		"--tls-ca", ca, "--spark-secret-file", secret, "--cluster-secret-file", writeFile(t, dir+"/nodes", "theirs"))
	for _, d := range c.nodes {
		d.token = c.token
	}
	return c
}

func (c *securedCluster) client(d *pluginDaemon) *client.Client {
	d.Options = client.Options{Token: c.token, TLS: c.trusted}
	return d.Client()
}

// outputs returns those of a shuffle, in the order of their maps.
func (c *securedCluster) outputs(shuffle string) (outputs []blockd.Info) {
	for info, err := range c.client(c.nodes[0]).List(c.t.Context(), "spark/blockd-") {
		if must(c.t, err); strings.Split(info.ID, "/")[2] == shuffle {
			outputs = append(outputs, info)
		}
	}
	number := func(info blockd.Info) int {
		n, _ := strconv.Atoi(filepath.Base(info.ID))
		return n
	}
	slices.SortFunc(outputs, func(a, b blockd.Info) int { return number(a) - number(b) })
	return outputs
}

// hide leaves an output's only replica on a node that is down, until the others have broken
// off a request for it. So some of that request's blocks have been delivered by then.
func (c *securedCluster) hide(output blockd.Info) (bringBack func()) {
	t := c.t
	other := slices.IndexFunc(c.nodes, func(d *pluginDaemon) bool { return !slices.Contains(output.Nodes, d.name) })
	via := c.client(c.nodes[other])
	block, err := via.Get(t.Context(), output.ID)
	must(t, err)
	content, err := io.ReadAll(block)
	must(t, errors.Join(err, block.Close(), via.Put(t.Context(), output.ID, content, blockd.WithReplicas(1), blockd.Durable())))
	moved, err := via.Stat(t.Context(), output.ID) // a node that has more than its share passes a put on
	must(t, err)
	i := slices.IndexFunc(c.nodes, func(d *pluginDaemon) bool { return d.name == moved.Nodes[0] })
	away, others := c.nodes[i], slices.Delete(slices.Clone(c.nodes), i, i+1)
	away.Stop()

	dropped := func() int64 { return others[0].stats().Dropped + others[1].stats().Dropped }
	before := dropped()
	return func() {
		blocktest.Eventually(t, "requests have been broken off", func() bool { return dropped() >= before+3 })
		away.start()
	}
}

func TestRealSparkPluginWithFaultsOfASecuredCluster(t *testing.T) {
	c := startSecuredCluster(t)
	j := pluginJob(t, "faults", c.nodes[:1], append(c.settings, "spark.ui.enabled=true", "spark.ui.port=0", "spark.logConf=true", "spark.log.level=DEBUG")...)
	var bringBack func()
	j.answers = map[string]func(){
		"bring it back": func() { bringBack() },
		"freeze a node": func() { c.nodes[0].Signal(syscall.SIGSTOP) },
		"thaw it, and restart another": func() {
			c.nodes[0].Signal(syscall.SIGCONT)
			blocktest.Eventually(t, "it is back", func() bool { return len(c.nodes[1].guide().Nodes) == 3 })
			c.nodes[2].Kill()
			c.nodes[2].start()
		},
	}
	j.about = map[string]func(shuffle string){
		"hide an output": func(shuffle string) { bringBack = c.hide(c.outputs(shuffle)[8]) },
		"delete an output": func(shuffle string) {
			must(t, c.client(c.nodes[0]).Delete(t.Context(), c.outputs(shuffle)[0].ID))
		},
		"delete all outputs": func(shuffle string) {
			for _, output := range c.outputs(shuffle) {
				if must(t, c.client(c.nodes[0]).Delete(t.Context(), output.ID)); len(output.Nodes) != 2 {
					t.Errorf("%s is on %q", output.ID, output.Nodes)
				}
			}
		},
		"see no outputs": func(shuffle string) {
			if left := c.outputs(shuffle); len(left) > 0 {
				t.Errorf("left: %+v", left)
			}
		},
	}
	log := j.run(t, t.TempDir())
	if !strings.Contains(log, "FetchFailed") || strings.Contains(log, c.token) || strings.Contains(log, jobSecret) {
		t.Error("the log lacks FetchFailed, or has the token or the secret")
	}
	wantNoBlocks(t, c.client(c.nodes[0]))
}

func TestRealSparkPluginWithQueriesAFullStoreAndAKilledDriver(t *testing.T) {
	d := startForPlugin(t, "--disk", "16m", "--spark-secret-file", writeFile(t, t.TempDir()+"/secret", jobSecret))
	c, j := d.Client(), pluginJob(t, "queries", []*pluginDaemon{d}, append(authenticate, "spark.blockd.lease=5s")...)
	apps := func() []spark.App {
		return decode[[]spark.App](t, as(t, "--server", d.URL).ok("", "spark", "ls", "--json"))
	}
	j.killsItself = true
	j.answers = map[string]func(){
		"see batches": func() {
			if s := d.stats(); s.BatchFetches == 0 || s.IndexHits == 0 || s.BlocksStreamed > 0 {
				t.Errorf("%+v", s)
			}
		},
		"see streams": func() {
			if s := d.stats(); s.BlocksStreamed == 0 || s.Refused+s.Dropped+s.Denied > 0 {
				t.Errorf("%+v", s)
			}
		},
		"fill the store, and outwait the lease": func() {
			for size, i := 256<<10, 0; size > 0; i++ {
				if err := c.Put(t.Context(), fmt.Sprint("fill/", i), make([]byte, size), blockd.Durable()); err != nil {
					blocktest.WantError(t, err, blockd.ErrDiskFull)
					size /= 8
				}
			}
			time.Sleep(22 * time.Second) // two sweeps
			if apps := apps(); len(apps) != 1 || !strings.HasPrefix(apps[0].ID, "local-") || apps[0].Files == 0 {
				t.Errorf("listed %+v", apps)
			}
		},
	}
	j.run(t, t.TempDir())
	_, err := c.DeletePrefix(t.Context(), "fill/")
	must(t, err)
	for deadline := time.Now().Add(time.Minute); len(apps()) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Second)
	}
	wantNoBlocks(t, c)
}

func TestRealSparkPluginSaysAtStartUpWhatToChange(t *testing.T) {
	dir := t.TempDir()
	token := addUser(t, dir+"/users", "spark", "--modify", "spark/")
	d := startForPlugin(t, "--users", dir+"/users", "--spark-secret-file", writeFile(t, dir+"/secret", jobSecret))
	t.Setenv("WITHOUT_SPARK", daemontest.Start(t, daemontest.Serve(t, t.TempDir())).URL)
	t.Setenv("ANOTHER", startForPlugin(t).URL)
	t.Setenv("ODD_NODE", startForPlugin(t, "--etcd", etcdtest.Start(t).URL, "--advertise", "http://blockd_1:7070", "--advertise-unchecked").URL)
	t.Setenv("NOBODY", blocktest.FreeAddr(t))
	j := pluginJob(t, "refusals", []*pluginDaemon{d}, "spark.blockd.token="+token, "spark.blockd.secret="+jobSecret)
	j.run(t, t.TempDir())
	d.Options.Token = token
	wantNoBlocks(t, d.Client())

	// Spark reads its version from the first file of this name on the class path.
	older := t.TempDir()
	writeFile(t, older+"/spark-version-info.properties", "version=3.4.4\n")
	jar, err := sparktest.Plugin(dir)
	must(t, err)
	j.name, j.settings = "misfit", append(j.settings, "spark.driver.extraClassPath="+older+":"+jar)
	j.run(t, t.TempDir())
}

func TestRealSparkPluginWithAnOutputBeyondTwoGiB(t *testing.T) {
	d := startForPlugin(t)
	d.LimitMemory(64<<20 + 64<<20)
	j := pluginJob(t, "large", []*pluginDaemon{d}, "spark.shuffle.compress=false", "spark.sql.adaptive.enabled=false")
	j.answers = map[string]func(){"kill and restart the daemon": func() {
		d.Kill()
		d.start()
		d.LimitMemory(64<<20 + 64<<20)
	}}
	if log := j.run(t, t.TempDir()); strings.Contains(log, "FetchFailed") {
		t.Error("a map has run again")
	}
	// The second daemon has sent the large part anew.
	if s := d.stats(); s.BlocksStreamed != 1 || s.SendfileBytes < 2<<30+10<<20 {
		t.Errorf("%+v", s)
	}
	d.Stop()
}
