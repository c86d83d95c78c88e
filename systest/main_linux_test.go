//go:build system

package systest

import (
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
	"github.com/blockd/blockd/internal/testkit/daemontest"
)

func TestMain(m *testing.M) { daemontest.Main(m) }

var must = blocktest.Must
