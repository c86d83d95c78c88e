package cli

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/blockd/blockd/net/client"
	"github.com/blockd/blockd/net/cluster"
	"github.com/blockd/blockd/net/spark"
)

type nothing struct{}

var errNoCluster = errors.New("the daemon is in no cluster: it was started without --etcd")

func call[T nothing | cluster.Status | cluster.Holdings | sparkApps | spark.App](ctx context.Context, daemon *client.Client, method, path string) (value T, err error) {
	body, err := daemon.Call(ctx, method, path)
	if errors.Is(err, errors.ErrUnsupported) && strings.HasPrefix(path, clusterPath) {
		return value, errNoCluster
	} else if err == nil {
		err = json.Unmarshal(body, &value)
	}
	return value, err
}
