package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/etcdtest"
	"github.com/blockd/blockd/internal/testkit/relay"
	"github.com/blockd/blockd/net/cluster"
)

func TestEtcdMayLoseAnyOneMember(t *testing.T) {
	r := newRig(t, 2, replicas(2), withEtcd(etcdtest.Options{Members: 3}), func(r *rig) { r.options.Lease = 8 * time.Second })
	r.nodes[0].put("a", 10)
	// A write that is under way may fail, and so may one more while its member learns that it is alone.
	check := func(fault string) {
		t.Helper()
		for _, n := range r.nodes {
			failed := 0
			for i := range 30 {
				if err := n.Put(t.Context(), fmt.Sprint(i), nil); err != nil {
					failed++
				}
				if err := n.read("a", 10); err != nil {
					t.Errorf("%s: %v", fault, err)
				}
			}
			if failed > 2 {
				t.Errorf("%s: %d puts of 30 failed", fault, failed)
			}
		}
	}
	for _, member := range append(r.others, r.etcd) {
		member.Isolate(true)
		check("cut off")
		member.Isolate(false)
		r.await("it has caught up", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := member.Client("", "").Get(ctx, "a")
			return err == nil
		})
	}
	r.etcd.Kill()
	check("killed")
}

// While a leader that is cut off is replaced, both it and another member can leave a read unanswered.
func TestEtcdIsNotDownUntilEveryMemberHasBeenAsked(t *testing.T) {
	r := newRig(t, 1, withEtcd(etcdtest.Options{Members: 3}), func(r *rig) { r.options.Lease = time.Minute })
	n, members := r.nodes[0], append([]*etcdtest.Etcd{r.etcd}, r.others...)
	n.put("a", 10)
	for _, answering := range slices.Backward(members) {
		for _, m := range members {
			m.Front.Hold(m != answering)
		}
		must(t, n.read("a", 10))
	}
	for _, m := range members {
		m.Front.Hold(false)
	}
}

func TestWithEtcdDownCallsFailAtOnce(t *testing.T) {
	for _, fault := range []string{"stopped", "frozen"} {
		t.Run(fault, func(t *testing.T) {
			r := newRig(t, 1)
			n := r.nodes[0]
			if fault == "stopped" {
				r.etcd.Stop()
			} else {
				r.etcd.Signal(syscall.SIGSTOP)
			}
			r.await("it is not ready", func() bool {
				status, reason := n.get("/readyz")
				return status == http.StatusServiceUnavailable && strings.Contains(reason, "etcd")
			})
			start := time.Now()
			for range 10 {
				wantError(t, n.read("a", 1), blockd.ErrUnavailable)
				wantError(t, n.Put(t.Context(), "a", nil), blockd.ErrUnavailable)
			}
			_, metrics := n.get("/metrics")
			if s := n.Status(t.Context()).Etcd; time.Since(start) > 2*time.Second || s.State != "down" || n.held() != 0 ||
				!strings.Contains(metrics, `blockd_cluster_etcd_state{state="down"} 1`) {
				t.Errorf("after %v, with %d replicas: %+v", time.Since(start), n.held(), s)
			}
		})
	}
}

func TestStaleReadsAreASettingOfTheNode(t *testing.T) {
	r := newRig(t, 3, replicas(2), func(r *rig) { r.options.StaleReads = true })
	writer := r.nodes[0]
	writer.put("a", 1)
	writer.put("a", 2)
	writer.put("deleted", 1)
	must(t, errors.Join(writer.Delete(t.Context(), "deleted"), writer.AwaitDeletes(t.Context())))
	n := r.without(writer.holders("a")) // it has never heard of them
	r.etcd.Stop()
	must(t, n.read("a", 2))
	for path, want := range map[string]int{"/v1/blocks/a": 200, "/v1/blocks/deleted": 404, "/v1/blocks/other": 404, "/readyz": 200} {
		if status, body := n.get(path); status != want {
			t.Errorf("%s: %d %s", path, status, body)
		}
	}
	writer.front.Hold(true)
	if err := n.read("other", 1); !errors.Is(err, blockd.ErrUnavailable) || errors.Is(err, blockd.ErrNotFound) {
		t.Errorf("with a node silent too: %v", err)
	}
	writer.front.Hold(false)
}

func TestBlocksAreReadFromNodesWhoseLeasesEtcdHasEnded(t *testing.T) {
	r := newRig(t, 2)
	holder, n := r.nodes[0], r.nodes[1]
	holder.put("a", 10, blockd.Durable())
	holder.toEtcd.Hold(true)
	r.await("it has left", func() bool { return len(n.Peers()) == 0 })
	must(t, n.read("a", 10))
	holder.toEtcd.Hold(false)

	r.awaitMembers(2)
	r.etcd.Signal(syscall.SIGSTOP)
	time.Sleep(2 * lease)
	r.etcd.Signal(syscall.SIGCONT)
	for start := time.Now(); time.Since(start) < lease; time.Sleep(5 * time.Millisecond) {
		if err := n.read("a", 10); errors.Is(err, blockd.ErrNotFound) {
			t.Fatal(err)
		}
	}
}

// A transcript is a log that can be searched.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) count(words string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), words)
}

func (l *transcript) of(r *rig) { r.options.Logger = slog.New(slog.NewTextHandler(l, nil)) }

// fillEtcd adds foreign keys until enough is true, or etcd refuses them. They are small, since
// etcd counts the pages that it has just rewritten twice for a moment.
func (r *rig) fillEtcd(c *clientv3.Client, step int, enough func(used int64) bool) {
	const size = 2 << 10
	for {
		time.Sleep(120 * time.Millisecond) // etcd measures itself as it commits, ten times a second
		status, err := c.Status(r.t.Context(), r.etcd.URL)
		if must(r.t, err); enough(status.DbSizeInUse) {
			return
		}
		puts := make([]clientv3.Op, step/size)
		for i := range puts {
			puts[i] = clientv3.OpPut(fmt.Sprint("foreign/", time.Now().UnixNano(), i), strings.Repeat("x", size))
		}
		if _, err := c.Txn(r.t.Context()).Then(puts...).Commit(); err != nil {
			return
		}
	}
}

func TestEtcdsQuotaStopsOnlyPuts(t *testing.T) {
	const quota = 8 << 20
	var log transcript
	r := newRig(t, 2, replicas(2), withEtcd(etcdtest.Options{Quota: quota}), log.of)
	n, other, ctx, c := r.nodes[0], r.nodes[1], t.Context(), r.etcd.Client("", "")
	for _, id := range []string{"kept", "0", "1", "2"} {
		n.put(id, 10)
	}
	r.fillEtcd(c, 200<<10, func(used int64) bool { return used > quota*60/100 })
	r.fillEtcd(c, 40<<10, func(used int64) bool { return used > quota*84/100 })
	r.await("it warns", func() bool { return log.count("etcd is nearly full") > 0 })
	if s := n.Status(ctx).Etcd; s.Quota != quota {
		t.Errorf("%+v", s)
	}

	onlyPutsFail := func(n *node, doomed string) {
		t.Helper()
		r.await("it knows", func() bool { return n.Status(ctx).Etcd.State == "full" })
		if err := n.Put(ctx, "more", nil); !errors.Is(err, blockd.ErrDiskFull) || !strings.Contains(err.Error(), "quota") {
			t.Errorf("a put: %v", err)
		}
		held := r.held()
		must(t, errors.Join(n.read("kept", 10), n.Delete(ctx, doomed)))
		wantError(t, n.read(doomed, 10), blockd.ErrNotFound)
		r.await("its replicas are gone", func() bool { return r.held() < held })
	}
	r.fillEtcd(c, 40<<10, func(used int64) bool { return used > quota*97/100 })
	onlyPutsFail(n, "0")
	r.fillEtcd(c, 200<<10, func(int64) bool { return false })
	onlyPutsFail(n, "1")
	other.stop()
	must(t, other.join())
	onlyPutsFail(other, "2")

	deleted, err := c.Delete(ctx, "foreign/", clientv3.WithPrefix())
	must(t, err)
	_, compactErr := c.Compact(ctx, deleted.Header.Revision, clientv3.WithCompactPhysical())
	_, defragmentErr := c.Defragment(ctx, r.etcd.URL)
	_, disarmErr := c.AlarmDisarm(ctx, new(clientv3.AlarmMember))
	must(t, errors.Join(compactErr, defragmentErr, disarmErr))
	r.await("puts work again", func() bool { return other.Put(ctx, "more", nil) == nil })
}

func TestAnEtcdUserWithOnlyItsPrefixLogsInOnce(t *testing.T) {
	var log transcript
	r := newRig(t, 0, log.of, func(r *rig) { r.options.Lease = time.Second })
	c, ctx := r.etcd.Client("", ""), t.Context()
	for _, name := range []string{"root", "blockd"} {
		_, roleErr := c.RoleAdd(ctx, name)
		_, userErr := c.UserAdd(ctx, name, "a password")
		_, grantErr := c.UserGrantRole(ctx, name, name)
		must(t, errors.Join(roleErr, userErr, grantErr))
	}
	_, permitErr := c.RoleGrantPermission(ctx, "blockd", "blockd/", "blockd0", clientv3.PermissionType(clientv3.PermReadWrite))
	_, enableErr := c.AuthEnable(ctx)
	must(t, errors.Join(permitErr, enableErr))

	n := r.add()
	if err := n.join(func(o *cluster.Options) { o.EtcdUser, o.EtcdPassword = "blockd", "a guess" }); err == nil || !strings.Contains(err.Error(), "password") {
		t.Errorf("with the wrong password: %v", err)
	}
	var logins atomic.Int64
	n.toEtcd.Meddle(func(_ relay.Way, p []byte) relay.Fate {
		logins.Add(int64(strings.Count(string(p), "a password")))
		return relay.Fate{}
	})
	must(t, n.join(func(o *cluster.Options) { o.EtcdUser, o.EtcdPassword = "blockd", "a password" }))
	n.put("a", 10)
	time.Sleep(13 * time.Second) // two compactions
	// One each for the client, its watch and its renewals.
	if must(t, n.read("a", 10)); logins.Load() > 3 || log.count("compact") > 2 {
		t.Errorf("%d logins, and this log:\n%s", logins.Load(), &log.text)
	}
}

func TestAResultsBlobsShareTheirTransactions(t *testing.T) {
	const blobs = 500
	r := newRig(t, 1, func(r *rig) { r.options.Server.Bazel = []string{"bazel"} })
	n := r.nodes[0]
	var result []byte
	blocktest.InParallel(t, blobs, func(i int) error { return n.Put(t.Context(), fmt.Sprintf("bazel/cas/%064x", i), nil) })
	for i := range blobs { // an output file, its digest, and that digest's hash
		result = fmt.Appendf(result, "\x12\x44\x12\x42\x0a\x40%064x", i)
	}
	must(t, n.Put(t.Context(), "bazel/ac/a", result))
	var requests atomic.Int64
	n.toEtcd.Meddle(func(_ relay.Way, p []byte) relay.Fate {
		if strings.Contains(string(p), "bazel/cas/") {
			requests.Add(1)
		}
		return relay.Fate{}
	})
	if status, _ := n.get("/v1/blocks/bazel/ac/a"); status != http.StatusOK || requests.Load() > blobs/5 {
		t.Errorf("%d, after %d exchanges with etcd", status, requests.Load())
	}
	must(t, n.Delete(t.Context(), fmt.Sprintf("bazel/cas/%064x", blobs/2)))
	if status, _ := n.get("/v1/blocks/bazel/ac/a"); status != http.StatusNotFound {
		t.Errorf("without one blob: %d", status)
	}
}
