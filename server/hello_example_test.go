package server_test

import (
	"context"

	"github.com/outrigger-dev/outrigger/server"
)

// A whole handler: each Greeting gets a ConfigMap, which goes before the Greeting does.
func Example() {
	server.Main(server.Controller{
		Name: "hello", APIVersion: "example.com/v1", Kind: "Greeting",
		Finalizers: []server.Finalizer{{Name: "example.com/hello"}},
		Relations:  []server.Relation{server.Tracked("maps", "v1", "ConfigMap")},
		Sync: func(_ context.Context, r *server.Request, d *server.Decision) error {
			return d.Apply("maps", r.Parent.Name, map[string]any{"data": map[string]string{"hello": "world"}})
		},
		Finalize: func(_ context.Context, r *server.Request, d *server.Decision) error {
			d.Delete(r.Related("maps"))
			d.Release()
			return nil
		},
	})
}
