package conformance_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/blockapi"
	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/conformance"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestStore(t *testing.T) {
	conformance.Run(t, func(t *testing.T, options blockd.Options) blockapi.Store {
		return blocktest.Open(t, t.TempDir(), options)
	})
}

func TestEncryptedStore(t *testing.T) {
	conformance.Run(t, func(t *testing.T, options blockd.Options) blockapi.Store {
		options.Key = blocktest.Data(1, blockd.KeySize)
		return blocktest.Open(t, t.TempDir(), options)
	})
}
