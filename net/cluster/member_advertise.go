package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/wake"
)

// checkAdvertise calls this node at the address that it gives to others. A name or a
// proxy may take a while to lead here.
func (n *Node) checkAdvertise(ctx context.Context) error {
	o := &n.options
	if o.AdvertiseUnchecked {
		return nil
	}
	for deadline := time.Now().Add(o.Lease); ; {
		err := n.probe(ctx, n.identity.ID, o.Advertise)
		if _, distrusted := errors.AsType[*tls.CertificateVerificationError](err); distrusted { // others may trust it
			o.Logger.Warn("this node does not trust its own certificate at the address that it advertises", "error", err)
			return nil
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, blockd.ErrDenied):
			return fmt.Errorf("%w: another server answers at the address to advertise, %s", blockd.ErrInvalidOption, o.Advertise)
		case time.Now().After(deadline) || !wake.Sleep(n.life, retryPause):
			return fmt.Errorf("%w: this node cannot be reached at the address to advertise, %s (%s); if only others can reach it there, give --advertise-unchecked",
				blockd.ErrInvalidOption, o.Advertise, err.Error())
		}
	}
}
