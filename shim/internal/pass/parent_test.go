package pass

import (
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/prometheus/client_golang/prometheus"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/shim/internal/model"
	"github.com/outrigger-dev/outrigger/shim/internal/pace"
)

// Metrics leave forgotten parents out, and so cannot show that one is still kept.
func TestParentThatGoesIsUnreachable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		declared, refused := model.CompileAll(&pb.DescribeResponse{Controllers: []*pb.Controller{
			{Name: "widgets", ApiVersion: "example.com/v1", Kind: "Widget", Phases: []pb.Phase{model.Sync}},
		}})
		if len(refused) > 0 {
			t.Fatal(refused)
		}
		engine, err := New(Config{Workers: 1, Registry: prometheus.NewRegistry(), Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		defer engine.Close()
		o, err := model.Parse(&model.Kind{APIVersion: "example.com/v1", Kind: "Widget"}, `{"metadata":{"name":"w","uid":"u","resourceVersion":"1"}}`, false)
		if err != nil {
			t.Fatal(err)
		}
		c := newController(&handler{engine: engine}, declared[0])
		c.Witness(o, model.Present)
		kept := troubled(c, c.parent(o.UID), o)
		time.Sleep(time.Minute)

		c.Witness(o, model.Removed)
		c.stillDenied()
		if runtime.GC(); kept.Value() != nil {
			t.Error("the parent is still reachable")
		}
		if left := len(c.parents) + len(c.byKey) + len(c.blocked) + len(c.denied) + c.loops.Sweep() + c.lanes[model.Sync].Stats().BackingOff; left > 0 {
			t.Errorf("%d entries are left", left)
		}
	})
}

// troubled has the parent back off, loop, wait and miss a permission.
func troubled(c *controller, p *parent, o *model.Object) weak.Pointer[parent] {
	c.lanes[model.Sync].Add(p.uid, pace.Urgent)
	ticket, _ := c.lanes[model.Sync].Next()
	c.lanes[model.Sync].Done(ticket, pace.Outcome{Failed: true, Permanent: true})
	for range 10 {
		c.loops.Wrote(p.uid, model.Sync, []model.Step{{Verb: model.Status, Target: o.Ref()}})
	}
	p.phases[model.Sync] = phaseState{lastError: "refused", waits: []model.Wait{{Message: "refused"}}}
	c.updateBlockage(p)
	c.denied[permission{verb: "patch"}] = &denial{parents: map[*parent]string{p: "w"}}
	return weak.Make(p)
}
