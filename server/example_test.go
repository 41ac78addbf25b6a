package server_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outrigger-dev/outrigger/server"
	"github.com/outrigger-dev/outrigger/server/servertest"
)

// The Pods go first, and the volumes an hour after the last Pod.
func ExampleDecision_Delete() {
	controller := server.Controller{
		Name: "database", APIVersion: "example.com/v1", Kind: "Database",
		Finalizers: []server.Finalizer{{Name: "example.com/database"}},
		Relations:  []server.Relation{server.Tracked("pods", "v1", "Pod"), server.Tracked("volumes", "v1", "PersistentVolumeClaim")},
		Finalize: func(_ context.Context, r *server.Request, d *server.Decision) error {
			d.Delete(r.Related("pods"))
			d.Delete(r.Related("volumes"), server.Wave(1), server.After(time.Hour))
			d.Release()
			return nil
		},
	}

	decision, err := servertest.Finalize(context.Background(), controller, servertest.Request{
		Parent:  "metadata: {name: db}",
		Related: map[string][]string{"pods": {"metadata: {name: db-0}"}, "volumes": {"metadata: {name: data-db-0}"}},
	})
	if err != nil {
		panic(err)
	}
	for _, deletion := range decision.GetDeletions() {
		fmt.Println("wave", deletion.GetWave(), deletion.GetName(), "after", deletion.GetDelay().AsDuration())
	}
	fmt.Println("then remove", decision.GetFinalizers().GetRemove())
	// Output:
	// wave 0 db-0 after 0s
	// wave 1 data-db-0 after 1h0m0s
	// then remove [example.com/database]
}

func ExampleObject_Decode() {
	object := server.Object{JSON: `{"spec": {"id": 9007199254740993}}`}
	var widget struct{ Spec struct{ ID int64 } }
	if err := object.Decode(&widget); err != nil {
		panic(err)
	}
	fmt.Println(widget.Spec.ID)
	// Output: 9007199254740993
}

func ExamplePermanent() {
	controller := server.Controller{
		Name: "widgets", APIVersion: "example.com/v1", Kind: "Widget",
		Sync: func(context.Context, *server.Request, *server.Decision) error {
			return server.Permanent(errors.New("spec.size must be even"))
		},
	}

	_, err := servertest.Sync(context.Background(), controller, servertest.Request{Parent: "spec: {size: 3}"})
	fmt.Println(err)
	// Output: rpc error: code = InvalidArgument desc = spec.size must be even
}
