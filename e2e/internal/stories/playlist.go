package stories

import "github.com/outrigger-dev/outrigger/e2e/internal/harness"

// Playlist is the parent kind of the playlist handler.
var Playlist = harness.Kind{APIVersion: "playlist.grafana.app/v0alpha1", Kind: "Playlist"}

// The playlist handler's finalizer, and the name that stored Playlists carry.
const (
	PlaylistFinalizer       = "playlist.grafana.app/finalizer"
	PlaylistLegacyFinalizer = "playlist-playlists-finalizer"
)

const playlistSchema = `{type: object, properties: {
      spec: {type: object, properties: {title: {type: string}, interval: {type: string},
        items: {type: array, items: {type: object, properties: {type: {type: string}, value: {type: string}}}}}},
      status: {type: object, properties: {operatorStates: {type: object, additionalProperties: {type: object,
        required: [lastEvaluation, state],
        properties: {lastEvaluation: {type: string}, state: {type: string, enum: [success, in_progress, failed]}}}}}}}}`

const playlistSample = `apiVersion: playlist.grafana.app/v0alpha1
kind: Playlist
metadata:
  name: lobby
  finalizers: [playlist-playlists-finalizer]
spec:
  title: Lobby screen
  interval: 5m
  items: [{type: dashboard_by_tag, value: lobby}]
`

func init() {
	register(Story{
		Name: "playlist", Title: "a renamed finalizer strands nothing", Order: 10,
		CRDs:     []CRD{{Own: harness.CRD(Playlist, harness.CRDOptions{Schema: playlistSchema})}},
		Handlers: []string{"playlist"},
		Play:     playPlaylist,
		Sample:   playlistSample,
		Try: []string{
			"kubectl apply -f $SAMPLES/playlist.yaml",
			"kubectl get playlist lobby -o yaml    # the finalizer has its new name",
			"kubectl delete playlist lobby",
		},
	})
}

func playPlaylist(s *Stage) {
	s.Say("Store a Playlist with the old finalizer, %s", PlaylistLegacyFinalizer)
	s.Create(playlistSample)
	s.Expect("it carries "+PlaylistFinalizer+" instead", func() bool {
		lobby := s.Get(Playlist, "lobby")
		return lobby.HasFinalizer(PlaylistFinalizer) && !lobby.HasFinalizer(PlaylistLegacyFinalizer)
	})
	s.Await(Playlist, "lobby", harness.FieldIs("status.operatorStates.outrigger.state", "success"))
	s.Saw("status.operatorStates reports success")

	s.Say("Pause another one and delete it, so that it is terminating under the old name")
	s.Make(Playlist, "stuck", `{metadata: {finalizers: [`+PlaylistLegacyFinalizer+`], annotations: {outrigger.dev/paused: "true"}}, spec: {title: Stuck}}`)
	s.Delete(Playlist, "stuck")
	s.Check("the old finalizer holds it", s.Get(Playlist, "stuck").Deleting())

	s.Say("Unpause it, and delete the first")
	s.Patch(Playlist, "stuck", `metadata: {annotations: {outrigger.dev/paused: null}}`)
	s.Delete(Playlist, "lobby")
	s.AwaitGone(Playlist, "stuck", "lobby")
	s.Saw("both are gone")
}
