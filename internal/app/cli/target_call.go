package cli

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/blockd/blockd/internal/usage"
	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
	"github.com/blockd/blockd/net/spark"
)

// nothing is the reply of a route that says only whether it worked.
type nothing struct{}

// silentWork is the deadline for a call that shows no progress, which would otherwise be
// taken for stalled.
const silentWork = 24 * time.Hour

var errNoCluster = errors.New("the daemon is in no cluster: it was started without --etcd")

// call asks one of a daemon's routes, and decodes its reply.
func call[T nothing | cluster.Status | cluster.Holdings | sparkApps | spark.App | usage.Report | status](ctx context.Context, daemon *client.Client, method, path string) (value T, err error) {
	body, err := daemon.Call(ctx, method, path)
	if errors.Is(err, errors.ErrUnsupported) && strings.HasPrefix(path, clusterPath) {
		return value, errNoCluster
	}
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(body, &value)
	return value, err
}
