package daemon

import (
	"time"

	"github.com/blockd/blockd/internal/diagnosis"
	"github.com/blockd/blockd/internal/figures"
	"github.com/blockd/blockd/net/server"
)

// certificateExtension tells when the certificate that is being served expires, if there is one.
func (g guard) certificateExtension() server.Extension {
	e := server.Extension{Name: "certificate"}
	if g.tls == nil {
		return e
	}
	expires := func() time.Time { return g.tls.current.Load().Certificates[0].Leaf.NotAfter }
	e.Problems = func() []server.Problem { return diagnosis.OfCertificate(expires(), time.Now()) }
	e.Metrics = figures.Collector(func(f figures.Sheet) {
		f.Gauge("certificate_expiry_timestamp_seconds", "When the certificate of --tls-cert expires.", expires().Unix())
	})
	return e
}
