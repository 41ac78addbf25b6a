// Package playlist finalizes Playlists, whichever name their finalizer was stored under.
package playlist

import (
	"context"
	"strconv"

	"github.com/outrigger-dev/outrigger/server"
)

// LegacyFinalizer is the name that an earlier controller stored on Playlists.
const LegacyFinalizer = "playlist-playlists-finalizer"

const (
	finalizer = "playlist.grafana.app/finalizer"
	// operatorID is our key in status.operatorStates, which other operators share.
	operatorID = "outrigger"
)

// Controller takes over the previous finalizer names from whoever stored them.
func Controller(previousFinalizers []string) server.Controller {
	return server.Controller{
		Name: "playlist", APIVersion: "playlist.grafana.app/v0alpha1", Kind: "Playlist",
		Finalizers:   []server.Finalizer{{Name: finalizer, PreviousNames: previousFinalizers}},
		HonorsDryRun: true,
		Sync:         report,
		Finalize:     release,
	}
}

func report(_ context.Context, r *server.Request, d *server.Decision) error {
	// A resourceVersion or a clock here would change with this very write, and never settle.
	state := map[string]string{"lastEvaluation": strconv.FormatInt(r.Parent.Generation, 10), "state": "success"}
	return d.SetStatus(map[string]any{"operatorStates": map[string]any{operatorID: state}})
}

func release(_ context.Context, _ *server.Request, d *server.Decision) error {
	d.Release()
	return nil
}
