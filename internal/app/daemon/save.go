package daemon

import (
	"errors"
	"log/slog"

	"github.com/dustin/go-humanize"

	"github.com/blockd/blockd"
	"github.com/blockd/blockd/internal/backend"
	"github.com/blockd/blockd/internal/verdict"
)

// save closes the store, and fails only for what goes wrong in that. Earlier losses have
// been logged, and the store keeps them for the Syncs of the callers that they concern.
func save(store *blockd.Store, log *slog.Logger) error {
	log.Info("saving", "unsaved", humanize.IBytes(uint64(store.Stats().Unsaved)))
	losses := backend.Of(store).Losses
	earlier := losses.Added()
	err := store.Close()
	if errors.Is(err, verdict.ErrLost) && losses.Added() == earlier {
		return nil
	}
	return err
}
