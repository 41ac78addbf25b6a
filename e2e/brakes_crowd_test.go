package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
)

func brakesNames(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s%03d", prefix, i)
	}
	return names
}

// brakesCallsDuring counts the SYNC calls about a crowd while the test waits out the span. It
// returns the span as it really was.
func brakesCallsDuring(rig *harness.Rig, span time.Duration) (calls int, seconds float64) {
	began := time.Now()
	before := len(rig.Handler.Calls(harness.Sync, ""))
	time.Sleep(span)
	return len(rig.Handler.Calls(harness.Sync, "")) - before, time.Since(began).Seconds()
}

func TestBrakesBreakerHoldsBackFailingParentsAndNoHealthyOne(t *testing.T) {
	e := parallelEnv(t)
	var mended atomic.Bool
	rig := e.Run(syncController(onlyWhen(func(r *server.Request) bool { return r.Parent.Name != "healthy" && !mended.Load() }, failWith("the vault is sealed"), syncMaps)))
	crowd := brakesNames("w", 60)
	for _, name := range crowd {
		e.Make(widgetKind, name, "")
	}
	for _, name := range crowd {
		rig.Handler.AwaitCall(harness.Sync, name, func(c harness.Call) bool { return c.GetAttempt() == 1 })
	}
	e.Eventually("the breaker to open", func() bool { return rig.Shim.Metric("outrigger_breaker_open", `phase="sync"`) == 1 })

	if calls, seconds := brakesCallsDuring(rig, 4*time.Second); float64(calls) > seconds+2 {
		t.Errorf("%d calls in %.1f s are more than one probe a second", calls, seconds)
	}
	syncedWidget(e, "healthy", "")
	e.Patch(widgetKind, "healthy", `spec: {value: edited}`)
	e.Await(widgetKind, "healthy", isSynced)
	e.Patch(widgetKind, crowd[59], `spec: {value: edited}`)
	rig.Handler.AwaitCall(harness.Sync, crowd[59], func(c harness.Call) bool { return c.GetParent().GetGeneration() == 2 })
	if rig.Shim.Metric("outrigger_breaker_open", `phase="sync"`) != 1 {
		t.Error("a healthy parent closed the breaker on those that keep failing")
	}
	if lines := rig.Shim.LogLines("the vault is sealed"); len(lines) > len(crowd) {
		t.Errorf("one cause took %d lines of the log", len(lines))
	}

	mended.Store(true)
	for _, name := range crowd {
		e.Await(widgetKind, name, isSynced)
	}
	if rig.Shim.Metric("outrigger_breaker_open") != 0 {
		t.Error("the breaker is still open")
	}
}

func TestBrakesCrowdSharesOneBudgetAndStarvesNobody(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(syncController(func(ctx context.Context, r *server.Request, d *server.Decision) error {
		switch {
		case r.Parent.Name == "flaky" && r.Attempt < 3:
			return failWith("not yet")(ctx, r, d)
		case strings.HasPrefix(r.Parent.Name, "w"):
			d.RequeueAfter(0)
			return nil
		}
		return syncMaps(ctx, r, d)
	}))
	crowd := brakesNames("w", 60)
	for _, name := range crowd {
		e.Make(widgetKind, name, "")
	}
	// The first few requeues of a parent are not metered.
	e.Eventually("every parent to have asked too often", func() bool {
		return !slices.ContainsFunc(crowd, func(name string) bool { return len(rig.Handler.Calls(harness.Sync, name)) < 6 })
	})
	const inFlight = 10
	if calls, seconds := brakesCallsDuring(rig, 4*time.Second); float64(calls) > 20*seconds+inFlight {
		t.Errorf("%d calls in %.1f s are more than 20 a second", calls, seconds)
	}
	syncedWidget(e, "healthy", "")
	syncedWidget(e, "flaky", "")
}

func TestBrakesSyncThatHangsForEveryParentCostsPruneNothing(t *testing.T) {
	e := parallelEnv(t)
	const workers = 2
	gate := harness.NewGate(t)
	c := trackingController()
	c.Sync, c.Timeout = onlyWhen(valueIs("hang"), behindGate(gate, syncMaps), syncMaps), time.Hour
	rig := e.RunWith(e.Host(c), harness.ShimOptions{Args: []string{"--workers", fmt.Sprint(workers)}})
	crowd := brakesNames("w", 3*workers)
	for _, name := range crowd {
		syncedWidget(e, name, fmt.Sprintf(`spec: {maps: [%s-map]}`, name))
	}
	for _, name := range crowd {
		e.Patch(widgetKind, name, `spec: {value: hang}`)
	}
	e.Eventually("every worker of SYNC to hang", func() bool { return gate.Arrivals() == workers })

	for _, name := range crowd {
		e.Patch(widgetKind, name, `spec: {maps: []}`)
		e.AwaitGone(mapKind, name+"-map")
	}
	if gate.Arrivals() != workers {
		t.Errorf("%d SYNCs ran on %d workers", gate.Arrivals(), workers)
	}

	gate.Open()
	for _, name := range crowd {
		e.Await(widgetKind, name, isSynced)
	}
	if left := e.List(mapKind, parentUIDLabel); len(left) > 0 {
		t.Errorf("%s came back", left[0].GetName())
	}
	brakesWantNoLoop(e, rig)
}

func brakesWantNoLoop(e *harness.Env, rig *harness.Rig) {
	e.T.Helper()
	if lines := rig.Shim.LogLines("HotLoop"); len(lines) > 0 {
		e.T.Errorf("a healthy parent was taken for a loop: %s", lines[0])
	}
}

// brakesReportingProgress also writes how many children there are, as handlers like to.
func brakesReportingProgress(next server.Func) server.Func {
	return func(ctx context.Context, r *server.Request, d *server.Decision) error {
		if err := next(ctx, r, d); err != nil {
			return err
		}
		return d.SetStatus(jsonMap{"children": len(r.Related("maps"))})
	}
}

// brakesAwaitWholeLife waits for the children of "w" and then deletes it. It waits a tenth at a time,
// because on a loaded machine the whole can outlast one wait.
func brakesAwaitWholeLife(e *harness.Env, children []string) {
	e.T.Helper()
	for tenth := range slices.Chunk(children, len(children)/10) {
		e.Await(mapKind, tenth[0])
	}
	e.Await(widgetKind, "w", harness.FieldIs("status.children", fmt.Sprint(len(children))))
	e.Delete(widgetKind, "w")
	for tenth := range slices.Chunk(children, len(children)/10) {
		e.AwaitGone(mapKind, tenth[0])
	}
	e.AwaitGone(widgetKind, "w")
}

func TestBrakesFiveHundredChildrenAreNoLoop(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController()
	c.Sync, c.Finalize = brakesReportingProgress(syncMaps), brakesReportingProgress(finalizeMaps)
	rig := e.Run(c)
	names := brakesNames("m", 500)
	e.Make(widgetKind, "w", `spec: {maps: [`+strings.Join(names, ", ")+`]}`)
	brakesAwaitWholeLife(e, names)

	if writes := rig.Proxy.Requests(harness.Match(harness.Writes).And(harness.On("", "configmaps"))); len(writes) != 1000 {
		t.Errorf("500 children took %d writes, want a create and a delete each", len(writes))
	}
	brakesWantNoLoop(e, rig)
}

func TestBrakesFiftyStepsAndFiftyWavesAreNoLoop(t *testing.T) {
	e := parallelEnv(t)
	names := brakesNames("m", 50)
	c := trackingController()
	c.Prune = nil
	c.Sync = brakesReportingProgress(func(_ context.Context, r *server.Request, d *server.Decision) error {
		return d.Apply("maps", names[min(len(r.Related("maps")), len(names)-1)], jsonMap{})
	})
	c.Finalize = brakesReportingProgress(func(_ context.Context, r *server.Request, d *server.Decision) error {
		for _, child := range r.Related("maps") {
			d.Delete([]*server.Object{child}, server.Wave(int32(slices.Index(names, child.Name))))
		}
		d.Release()
		return nil
	})
	rig := e.Run(c)
	e.Make(widgetKind, "w", "")
	brakesAwaitWholeLife(e, names)

	var deleted []string
	for _, request := range rig.Proxy.Requests(harness.On("delete", "configmaps")) {
		deleted = append(deleted, request.Name)
	}
	if !slices.Equal(deleted, names) {
		t.Errorf("the waves went as %v", deleted)
	}
	brakesWantNoLoop(e, rig)
}

func TestBrakesFollowingABusyInputIsNoLoop(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(syncController(func(_ context.Context, r *server.Request, d *server.Decision) error {
		return d.SetStatus(jsonMap{"seen": r.Find("inputs", "busy").ResourceVersion})
	}, relationTo("inputs", mapKind, server.Input, byLabel)))
	labelledMap(e, "busy", "w")
	e.Make(widgetKind, "w", "")
	for i := range 30 {
		input := e.Patch(mapKind, "busy", fmt.Sprintf(`data: {value: "%d"}`, i))
		e.Await(widgetKind, "w", harness.FieldIs("status.seen", input.GetResourceVersion()))
	}
	brakesWantNoLoop(e, rig)
}
