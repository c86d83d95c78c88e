package daemontest

import (
	"regexp"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

var servingSpark = regexp.MustCompile(`msg="serving Spark" address=(\S+) `)

// SparkAddr returns the address of a daemon that was started with --spark-listen.
func (d *Daemon) SparkAddr() string {
	d.t.Helper()
	blocktest.Eventually(d.t, "Spark is served", func() bool { return servingSpark.MatchString(d.Log()) })
	return servingSpark.FindStringSubmatch(d.Log())[1]
}
