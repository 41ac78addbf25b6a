# yaml-language-server: $schema=../schema.json
# Takes over a finalizer that an earlier controller stored under another name, on live Playlists
# and on those that are already stuck in deletion.
version: 1
name: playlist-rules
parent:
  apiVersion: playlist.grafana.app/v0alpha1
  kind: Playlist
finalizers:
  - name: playlist.grafana.app/finalizer
    previousNames: [playlist-playlists-finalizer]
