package cluster

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/blockd/blockd"
)

// At its quota etcd takes no put and grants no lease, until an operator has stepped in. So
// new blocks are refused a little earlier, while deletes still make room by themselves.
const warnAtPercent, refuseAtPercent = 80, 95

// A room is how full etcd was when it was last asked.
type room struct {
	used, quota int64 // the quota is zero if it is not known
	quotaRead   time.Time
	alarmed     bool // it refuses all puts
}

func (r *room) over(percent int64) bool { return r.quota > 0 && r.used*100 >= r.quota*percent }

func (r *room) String() string {
	return fmt.Sprintf("etcd uses %s of its quota of %s", humanize.IBytes(uint64(r.used)), humanize.IBytes(uint64(r.quota)))
}

var errAlarmed = fmt.Errorf("%w: etcd has reached its quota: delete blocks, then compact and defragment etcd and disarm its alarm", blockd.ErrDiskFull)

// refusal says why there is no room for a new block, if there is none.
func (r *room) refusal() error {
	switch {
	case r.alarmed:
		return errAlarmed
	case r.over(refuseAtPercent):
		return fmt.Errorf("%w: %v: delete blocks, or raise its --quota-backend-bytes", blockd.ErrDiskFull, r)
	}
	return nil
}

func (e *etcd) alarmed() bool { return e.room.Load().alarmed }

func (e *etcd) noteAlarm() {
	r := *e.room.Load()
	r.alarmed = true
	e.room.Store(&r)
}

// measureRoom asks a member how full it is. If that cannot be learnt, an alarm is taken
// to be over, and the next put finds out.
func (e *etcd) measureRoom(ctx context.Context) *room {
	r, asked := *e.room.Load(), ""
	r.alarmed = false
	_ = e.call(ctx, true, func(ctx context.Context, m *etcdMember) error {
		status, err := m.status(ctx)
		if err != nil {
			return err
		}
		r.used = status.DbSizeInUse
		r.alarmed = slices.ContainsFunc(status.Errors, func(alarm string) bool { return strings.Contains(alarm, "NOSPACE") })
		if status.DbSizeQuota != 0 {
			r.quota = status.DbSizeQuota
		} else {
			asked = m.url
		}
		return nil
	})
	// A quota changes only with a restart, and an operator who has raised it should not wait long.
	if asked != "" && (time.Since(r.quotaRead) > time.Hour || r.over(warnAtPercent) && time.Since(r.quotaRead) > e.options.Lease) {
		r.quota, r.quotaRead = e.quotaInMetrics(ctx, asked), time.Now()
	}
	e.room.Store(&r)
	return &r
}

func (m *etcdMember) status(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
	// The client's own Status would connect, and log in, for each call.
	return etcdserverpb.NewMaintenanceClient(m.client().ActiveConnection()).Status(ctx, new(etcdserverpb.StatusRequest))
}

// quotaInMetrics is for etcd before 3.6, whose status lacks the quota. It returns zero if that fails.
func (e *etcd) quotaInMetrics(ctx context.Context, url string) int64 {
	switch {
	case strings.Contains(url, "://"):
	case e.options.EtcdTLS != nil:
		url = "https://" + url
	default:
		url = "http://" + url
	}
	ctx, cancel := context.WithTimeout(ctx, firstPatience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(url, "/")+"/metrics", http.NoBody)
	if err != nil {
		return 0
	}
	reply, err := (&http.Transport{TLSClientConfig: e.options.EtcdTLS, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	for lines := bufio.NewScanner(reply.Body); lines.Scan(); {
		if figure, ok := strings.CutPrefix(lines.Text(), "etcd_server_quota_backend_bytes "); ok {
			quota, _ := strconv.ParseFloat(figure, 64)
			return int64(quota)
		}
	}
	return 0
}

// watchRoom measures etcd's room, and warns when it runs short.
func (n *Node) watchRoom(ctx context.Context) {
	switch r := n.etcd.measureRoom(ctx); {
	case r.refusal() != nil:
		n.log.Error("puts are refused", "why", r.refusal())
	case r.over(warnAtPercent):
		n.log.Warn("etcd is nearly full", "used", r.used, "quota", r.quota)
	}
}
