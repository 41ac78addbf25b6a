package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/e2e/internal/stories"
)

const playlistStored = `{metadata: {finalizers: [` + stories.PlaylistLegacyFinalizer + `]}, spec: {title: A, interval: 5m}}`

func TestPlaylistTakesOverStoredObjects(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	story := stories.Named(t, "playlist")
	story.Install(e)
	e.Make(stories.Playlist, "live", playlistStored)
	e.Patch(stories.Playlist, "live", `status: {operatorStates: {other: {lastEvaluation: "7", state: failed}}}`, "status")
	e.Make(stories.Playlist, "terminating", playlistStored)
	e.Delete(stories.Playlist, "terminating")

	proxy := e.NewProxy()
	story.Start(e, harness.ShimOptions{Kubeconfig: proxy.Kubeconfig})
	e.AwaitGone(stories.Playlist, "terminating")
	live := e.Await(stories.Playlist, "live", harness.FieldIs("status.operatorStates.outrigger.lastEvaluation", "1"))
	if got := live.GetFinalizers(); !slices.Equal(got, []string{stories.PlaylistFinalizer}) {
		t.Errorf("finalizers = %v, want the new name alone", got)
	}
	if live.Field("status.operatorStates.other.state").String() != "failed" {
		t.Errorf("another operator's state was lost: %s", live)
	}

	e.Patch(stories.Playlist, "live", `spec: {title: B}`)
	e.Await(stories.Playlist, "live", harness.FieldIs("status.operatorStates.outrigger.lastEvaluation", "2"))
	e.Consistently(time.Second, "one write for the swap, and one for each generation", func() bool {
		return len(proxy.Requests(harness.On("patch", "", "live").And(harness.Request.Succeeded))) <= 3
	})
}

func TestPlaylistWithUndeclaredNameWarnsOnce(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stories.Named(t, "playlist").Install(e)
	stuck := e.Make(stories.Playlist, "stuck", playlistStored)
	e.Delete(stories.Playlist, "stuck")

	proxy := e.NewProxy()
	handlers := e.StartHandlers("playlist", "--playlist-previous-finalizers=")
	e.StartShim(harness.ShimOptions{Handlers: []string{handlers.Address}, Kubeconfig: proxy.Kubeconfig})
	warning := e.AwaitEvent(stuck, "UndeclaredFinalizer", stories.PlaylistLegacyFinalizer, "previous_names")
	if warning.Type != "Warning" {
		t.Errorf("the Event's type is %s", warning.Type)
	}
	e.Consistently(time.Second, "one Warning, no write, and the finalizer in place", func() bool {
		return len(e.Events(stuck, "UndeclaredFinalizer")) == 1 && len(proxy.Requests(harness.Writes)) == 0 &&
			e.Get(stories.Playlist, "stuck").HasFinalizer(stories.PlaylistLegacyFinalizer)
	})

	handlers.Stop()
	harness.Start(t, harness.Command{Path: harness.Program(t, "outrigger-handlers"), Args: []string{"--listen", handlers.Address, "playlist"}})
	e.AwaitGone(stories.Playlist, "stuck")
}
