package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

func brakesHandlerExitsOnOneObject(e *harness.Env) {
	var mended atomic.Bool
	exits := make(chan struct{})
	c := trackingController()
	c.Sync = onlyWhen(func(r *server.Request) bool { return r.Parent.Name == "sick" && !mended.Load() },
		func(ctx context.Context, _ *server.Request, _ *server.Decision) error {
			select {
			case exits <- struct{}{}:
			case <-ctx.Done():
			}
			<-ctx.Done()
			return ctx.Err()
		}, syncMaps)
	rig := e.Run(c)
	syncedWidget(e, "healthy", `spec: {maps: [healthy-map]}`)
	end := time.Now().Add(time.Minute)
	sick := e.Make(widgetKind, "sick", `spec: {maps: [sick-map]}`)

	// The handler is back at once after each exit, which is the worst case.
	for minute := time.After(time.Until(end)); minute != nil; {
		select {
		case <-exits:
			rig.Handler.Restart()
			e.Patch(widgetKind, "healthy", fmt.Sprintf(`spec: {value: "%d"}`, time.Now().UnixNano()))
		case <-minute:
			minute = nil
		}
	}
	if calls := len(rig.Handler.Calls(harness.Sync, "sick")); calls < 4 || calls > brakesCallsAPhase {
		e.T.Errorf("the handler was made to exit %d times, and the budget is %d", calls, brakesCallsAPhase)
	}
	brakesWantNamedOnce(e, rig, sick, "HandlerFailed", "went away while it had this request")
	e.Await(widgetKind, "healthy", isSynced)

	// Its backoff outlives restarts of the handler, so it takes an edit not to wait for it.
	mended.Store(true)
	rig.Handler.Restart()
	e.Patch(widgetKind, "sick", `spec: {value: mended}`)
	e.Await(widgetKind, "sick", isSynced)
}

func TestBrakesParentThatKillsTheHandlerIsSentAloneAndRecovers(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(syncController(onlyWhen(func(r *server.Request) bool { return r.Attempt < 3 },
		func(ctx context.Context, _ *server.Request, _ *server.Decision) error { <-ctx.Done(); return ctx.Err() }, syncMaps)))
	w := e.Make(widgetKind, "w", "")
	for attempt := range uint32(3) {
		call := rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool { return c.GetAttempt() == attempt })
		if call.Streamed != (attempt < 2) {
			t.Errorf("after %d deaths, the request was streamed: %t", attempt, call.Streamed)
		}
		rig.Handler.Restart()
	}
	e.Await(widgetKind, "w", isSynced)
	brakesWantNamedOnce(e, rig, w, "HandlerFailed", "went away while it had this request")
}

func brakesHandlerIsDownAndComesBack(e *harness.Env) {
	const (
		parents = 30
		// By then gRPC's own delay between attempts would be near half a minute.
		outage = 45 * time.Second
		// The budget is 3 s; the rest is for a loaded machine.
		firstCallWithin = 6 * time.Second
	)
	rig := e.Run(trackingController())
	rig.Handler.Stop()
	rig.Shim.AwaitLog("is down")
	stopped := time.Now()
	for i := range parents {
		e.Make(widgetKind, fmt.Sprint("w", i), "")
	}
	time.Sleep(time.Until(stopped.Add(outage)))
	if failed := rig.Shim.Metric("outrigger_passes_total", `outcome="failed"`); failed > 0 {
		e.T.Errorf("%v passes failed while nothing could be tried", failed)
	}
	if lines := rig.Shim.LogLines("is down"); len(lines) > 3 {
		e.T.Errorf("the outage fills the log:\n%s", strings.Join(lines, "\n"))
	}

	rig.Handler.Restart()
	back := time.Now()
	if waited := rig.Handler.AwaitCall(0, "").Arrived.Sub(back); waited > firstCallWithin {
		e.T.Errorf("the first call came after %s", waited)
	}
	for i := range parents {
		e.Await(widgetKind, fmt.Sprint("w", i), isSynced)
	}
	for _, call := range rig.Handler.Calls(0, "") {
		if call.GetAttempt() > 0 {
			e.T.Errorf("the backoff of %s grew during the outage: %s", call.GetParent().GetName(), call.GetLastError())
		}
	}
}

func TestBrakesStrayAnswersAreIgnored(t *testing.T) {
	t.Parallel()
	for says, strayID := range map[string]func(id uint64) uint64{
		"twice":      func(id uint64) uint64 { return id },
		"unknown id": func(id uint64) uint64 { return id + 1<<32 },
	} {
		t.Run(says, func(t *testing.T) {
			e := parallelEnv(t)
			stray := &pb.ReconcileStreamResponse_Response{Response: &pb.ReconcileResponse{Events: []*pb.Event{{Reason: "Stray", Message: "must be ignored"}}}}
			rig := e.RunWith(e.HostService(brakesTamperer{
				harness.Service(t, trackingController()),
				func(_ *pb.ReconcileRequest, answer *pb.ReconcileStreamResponse) []*pb.ReconcileStreamResponse {
					return []*pb.ReconcileStreamResponse{answer, {Id: strayID(answer.GetId()), Body: stray}}
				},
			}), harness.ShimOptions{})
			syncedWidget(e, "w", `spec: {maps: [a]}`)
			e.Delete(widgetKind, "w")
			e.AwaitGone(widgetKind, "w")
			e.AwaitGone(mapKind, "a")

			if lines := rig.Shim.LogLines(`"level":"WARN"`); len(lines) != 1 || !strings.Contains(lines[0], says) {
				t.Errorf("want one warning with %q, got:\n%s", says, strings.Join(lines, "\n"))
			}
			if lines := rig.Shim.LogLines("Stray"); len(lines) > 0 {
				t.Errorf("a stray answer was carried out: %s", lines[0])
			}
		})
	}
}

func TestBrakesAnswerUnderAWrongIDIsAskedForAgain(t *testing.T) {
	e := parallelEnv(t)
	var mended atomic.Bool
	c := syncController(syncMaps)
	c.Timeout = time.Second
	rig := e.RunWith(e.HostService(brakesTamperer{
		harness.Service(t, c),
		func(_ *pb.ReconcileRequest, answer *pb.ReconcileStreamResponse) []*pb.ReconcileStreamResponse {
			if !mended.Load() {
				answer.Id = 0
			}
			return []*pb.ReconcileStreamResponse{answer}
		},
	}), harness.ShimOptions{})
	e.AwaitEvent(e.Make(widgetKind, "w", ""), "HandlerFailed", "did not answer")
	rig.Shim.AwaitLog("unknown id")
	wantNoRequests(e, rig, harness.Writes)

	mended.Store(true)
	e.Await(widgetKind, "w", isSynced)
}

func TestBrakesDeclarationChangesAcrossARestart(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", `spec: {maps: [a]}`)
	child := e.Get(mapKind, "a")
	e.Make(gadgetKind, "user", `spec: {widget: w}`)

	const renamed = "example.com/renamed"
	next := trackingController(gadgetReferrers)
	next.Finalizers = []server.Finalizer{{Name: renamed, PreviousNames: []string{ourFinalizer}}}
	rig.Handler.Serve(harness.Service(t, next))
	rig.Handler.AwaitCall(harness.Sync, "w", showing("users", "user"), showing("maps", "a"))
	wantFinalizers(e, "w", renamed)
	if lines := rig.Shim.LogLines("the declaration changed"); len(lines) != 1 {
		t.Errorf("want the change named once, got:\n%s", strings.Join(lines, "\n"))
	}

	broken := trackingController(gadgetReferrers)
	broken.Selector = "not a selector!"
	rig.Handler.Serve(harness.Service(t, broken))
	faultAwaitUnready(e, rig.Shim, "selector")
	e.Delete(widgetKind, "w")
	staysAlive(e, mapKind, "a")

	rig.Handler.Serve(harness.Service(t, trackingController(), server.Controller{
		Name: "gadgets", APIVersion: gadgetKind.APIVersion, Kind: gadgetKind.Kind, Sync: syncMaps,
	}))
	e.Await(gadgetKind, "user", isSynced)
	if now := e.Get(mapKind, "a"); now == nil || now.GetResourceVersion() != child.GetResourceVersion() {
		t.Errorf("the child of a parent whose finalizer is no longer declared became %s", now)
	}

	// The relation to the referrer is gone from this one.
	next.Relations = trackingController().Relations
	rig.Handler.Serve(harness.Service(t, next))
	e.AwaitGone(widgetKind, "w")
	e.AwaitGone(mapKind, "a")
	if code, body := rig.Shim.HTTPGet("/readyz"); code != http.StatusOK {
		t.Errorf("/readyz: %d %s", code, body)
	}
	if kept := rig.Shim.Metric("outrigger_parents", `controller="gadgets"`); kept != 0 {
		t.Errorf("the shim keeps %v parents of a controller that is no longer declared", kept)
	}
}
