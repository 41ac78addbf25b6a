package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

func explainWidget(e *harness.Env, shim *harness.Shim, name string, asIfDeleted bool) *pb.ExplainResponse {
	e.T.Helper()
	answer, err := inspectorOf(e, shim).Explain(context.Background(), &pb.ExplainRequest{Namespace: e.Namespace, Name: name, AsIfDeleted: asIfDeleted})
	harness.Must(e.T, err)
	return answer
}

// awaitExplainedWait asks about the Widget "w" until it waits for this cause.
func awaitExplainedWait(e *harness.Env, shim *harness.Shim, cause pb.Wait_Cause) (found *pb.Wait) {
	e.T.Helper()
	inspector := inspectorOf(e, shim)
	e.Eventually("Explain to show "+cause.String(), func() bool {
		// It is NotFound until the shim has seen the parent.
		answer, _ := inspector.Explain(context.Background(), &pb.ExplainRequest{Namespace: e.Namespace, Name: "w"})
		at := slices.IndexFunc(answer.GetWaits(), func(wait *pb.Wait) bool { return wait.Cause == cause })
		if at >= 0 {
			found = answer.Waits[at]
		}
		return at >= 0
	})
	return found
}

// stepsOf gives "verb name wave result" for each step.
func stepsOf(passes ...*pb.Pass) (steps []string) {
	for _, pass := range passes {
		for _, step := range pass.Steps {
			steps = append(steps, fmt.Sprint(step.Verb, " ", step.Object.GetName(), " ", step.Wave, " ", step.Result))
		}
	}
	return steps
}

func wantText(t harness.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func isRealPass(r *server.Request) bool { return !r.DryRun }

// TestD6WaitingDeletionSaysWhatFor has the causes that are not here.
func TestExplainNamesEachWait(t *testing.T) {
	t.Parallel()
	t.Run("referrer, child and deadline", func(t *testing.T) {
		e := parallelEnv(t)
		rig := e.Run(trackingController(gadgetReferrers))
		syncedWidget(e, "w", `spec: {maps: [a, b]}`)
		user := e.Make(gadgetKind, "user", `spec: {widget: w}`)
		e.AddFinalizer(mapKind, "a", foreignFinalizer)
		e.Delete(mapKind, "a")
		e.Patch(widgetKind, "w", `spec: {delay: 1h}`)
		e.Delete(widgetKind, "w")
		if wait := awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_REFERRER); wait.Object.GetUid() != string(user.GetUID()) {
			t.Errorf("the referrer is %v", wait)
		}
		e.Delete(gadgetKind, "user")
		if wait := awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_CHILD); wait.Object.GetName() != "a" || !slices.Equal(wait.Finalizers, []string{foreignFinalizer}) {
			t.Errorf("the child is %v", wait)
		}
		wait := awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_GRACE_PERIOD)
		if wait.Object.GetName() != "b" || time.Until(wait.Until.AsTime()).Round(time.Hour) != time.Hour {
			t.Errorf("the deadline is %v", wait)
		}
	})
	t.Run("backoff and breaker", func(t *testing.T) {
		e := parallelEnv(t)
		rig := e.Run(syncController(failWith("the vault is sealed")))
		e.Make(widgetKind, "w", "")
		if wait := awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_BACKOFF); wait.Until == nil {
			t.Errorf("the backoff has no end: %v", wait)
		}
		// The handler does not honour dry_run, so this comes from the last real pass.
		wantText(t, awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_FAILURE).Message, "the vault is sealed")
		for i := range 10 {
			e.Make(widgetKind, fmt.Sprint("other-", i), "")
		}
		awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_BREAKER)
		awaitControllerStatus(e, rig.Shim, "an open breaker", func(c *pb.ControllerStatus) bool {
			return c.Phases[0].Breaker == pb.PhaseStatus_BREAKER_OPEN && c.Phases[0].BackingOff > 1
		})
	})
	t.Run("a SYNC that has not ended", func(t *testing.T) {
		e := parallelEnv(t)
		c, gate := trackingController(), harness.NewGate(t)
		c.Sync = onlyWhen(isRealPass, behindGate(gate, syncMaps), syncMaps)
		rig := e.Run(c)
		e.Make(widgetKind, "w", "")
		gate.AwaitArrival()
		wantText(t, awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_SYNC).Message, "is running")
		e.Delete(widgetKind, "w")
		e.Eventually("the deletion to wait for it", func() bool {
			return strings.Contains(awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_SYNC).Message, "told to stop")
		})
	})
	t.Run("a foreign finalizer", func(t *testing.T) {
		e := parallelEnv(t)
		rig := e.Run(trackingController())
		syncedWidget(e, "w", withFinalizers(foreignFinalizer))
		e.Delete(widgetKind, "w")
		if wait := awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_FOREIGN_FINALIZER); !slices.Equal(wait.Finalizers, []string{foreignFinalizer}) {
			t.Errorf("got %v", wait)
		}
	})
	t.Run("a missing kind", func(t *testing.T) {
		e := parallelEnv(t)
		rig := e.RunWith(e.Host(trackingController(relationTo("absent", e.UniqueKind("Absent"), server.Input, byLabel))), harness.ShimOptions{NoWait: true})
		e.Make(widgetKind, "w", "")
		e.Eventually("the wait to name the kind", func() bool {
			return strings.Contains(awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_UNREADABLE).Message, "Absent")
		})
	})
	t.Run("a cache that lags", func(t *testing.T) {
		e := parallelEnv(t)
		c, gate := teardownController(byLabel), harness.NewGate(t)
		c.Finalize = onlyWhen(isRealPass, behindGate(gate, finalizeMaps), finalizeMaps)
		rig := e.Run(c)
		heldWidget(e, "w", "")
		e.Delete(widgetKind, "w")
		gate.AwaitArrival()
		rig.Proxy.PauseWatches(harness.On("watch", "configmaps"))
		labelledMap(e, "unseen", "w")
		wantText(t, awaitExplainedWait(e, rig.Shim, pb.Wait_CAUSE_CACHE).Message, "unseen")
	})
}

func TestExplainPreviewsAndWritesNothing(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController(gadgetReferrers)
	// Only a dry run has anything to write, so every write would be Explain's.
	c.Sync = onlyWhen(isRealPass, syncMaps, func(_ context.Context, _ *server.Request, d *server.Decision) error {
		d.Event("Previewed", "this must not be recorded")
		return d.Apply("maps", "new", nil)
	})
	e.Make(gadgetKind, "user", `spec: {widget: w}`)
	rig := e.Run(c)
	w := syncedWidget(e, "w", `spec: {maps: [a, b], waves: {a: 1}}`)
	before := len(rig.Proxy.Requests(harness.Writes))

	var live *pb.ExplainResponse
	e.Eventually("the last SYNC to end", func() bool { live = explainWidget(e, rig.Shim, "w", false); return len(live.Waits) == 0 })
	if live.State != "live" || !slices.Contains(stepsOf(live.Passes...), "apply new 0 planned") {
		t.Errorf("got %v", live)
	}
	teardown := explainWidget(e, rig.Shim, "w", true)
	want := []string{"delete b 0 later", "delete a 1 later", "remove-finalizers w 0 later"}
	got := slices.DeleteFunc(stepsOf(teardown.Passes...), func(step string) bool { return strings.HasPrefix(step, "confirm") })
	if teardown.State != "finalizing" || !slices.Equal(got, want) || len(teardown.Waits) != 1 || teardown.Waits[0].Object.GetName() != "user" {
		t.Fatalf("the steps are %q, want %q and a wait for the referrer: %v", got, want, teardown)
	}
	if pass := teardown.Passes[0]; !pass.Request.DryRun || pass.Request.Parent.DeletionTime == nil || len(pass.Decision.Deletions) != 2 {
		t.Errorf("the pass is %v", pass)
	}

	e.Delete(gadgetKind, "user")
	e.Eventually("the first wave to be next", func() bool {
		return slices.Contains(stepsOf(explainWidget(e, rig.Shim, "w", true).Passes...), "delete b 0 planned")
	})

	rig.Handler.AwaitCall(harness.Sync, "w", pokeWidget(e, "w"), func(c harness.Call) bool { return !c.DryRun })
	staysAlive(e, mapKind, "a", "b")
	if writes := rig.Proxy.Requests(harness.Writes); len(writes) != before || len(e.Events(w, "")) > 0 {
		t.Errorf("Explain wrote:\n%s\nand the Events are %v", writes[before:], e.Events(w, ""))
	}
	if slices.ContainsFunc(historyOf(e, rig.Shim, &pb.HistoryRequest{}), func(pass *pb.Pass) bool { return pass.Request.GetDryRun() }) {
		t.Error("a preview is in the history")
	}
}

func TestExplainAsksOnlyPruneOfAHandlerWithSideEffects(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController()
	c.HonorsDryRun = false
	rig := e.Run(c)
	syncedWidget(e, "w", `spec: {maps: [a]}`)
	wantText(t, fmt.Sprint(explainWidget(e, rig.Shim, "w", false).Notes), "SYNC is not asked", "honors_dry_run")
	wantText(t, fmt.Sprint(explainWidget(e, rig.Shim, "w", true).Notes), "FINALIZE is not asked")
	dry := slices.DeleteFunc(rig.Handler.Calls(0, "w"), func(c harness.Call) bool { return !c.DryRun })
	if len(dry) != 1 || dry[0].Phase != harness.Prune || len(rig.Handler.Calls(harness.Finalize, "w")) > 0 {
		t.Errorf("want one dry PRUNE, got %v", dry)
	}
}

func TestExplainRefusesBadQuestions(t *testing.T) {
	e := parallelEnv(t)
	inspector := inspectorOf(e, e.Run(trackingController()).Shim)
	for _, test := range []struct {
		request *pb.ExplainRequest
		code    codes.Code
		says    string
	}{
		{&pb.ExplainRequest{Controller: "gadgets", Name: "w"}, codes.NotFound, "this shim runs widgets"},
		{&pb.ExplainRequest{Namespace: e.Namespace}, codes.InvalidArgument, "name"},
		{&pb.ExplainRequest{Name: "w"}, codes.InvalidArgument, "namespace"},
		{&pb.ExplainRequest{Namespace: e.Namespace, Name: "absent"}, codes.NotFound, "no Widget"},
		{&pb.ExplainRequest{Namespace: "elsewhere", Name: "w"}, codes.FailedPrecondition, "elsewhere"},
	} {
		if _, err := inspector.Explain(t.Context(), test.request); status.Code(err) != test.code || !strings.Contains(err.Error(), test.says) {
			t.Errorf("%v: got %v, want %s with %q", test.request, err, test.code, test.says)
		}
	}
}

func TestRunDryRunLogsAndWritesNothing(t *testing.T) {
	t.Parallel()
	for _, honours := range []bool{true, false} {
		t.Run(fmt.Sprint("honors_dry_run=", honours), func(t *testing.T) {
			e := parallelEnv(t)
			e.Make(widgetKind, "live", `spec: {maps: [wanted]}`)
			labelledMap(e, "stale", "live")
			e.Make(widgetKind, "going", withFinalizers(ourFinalizer))
			labelledMap(e, "left", "going")
			e.Delete(widgetKind, "going")
			c := widgetController(byLabel)
			c.HonorsDryRun = honours
			rig := e.RunWith(e.Host(c), harness.ShimOptions{Args: []string{"--dry-run"}})

			lines := []string{"SYNC is not asked", "FINALIZE is not asked"}
			if honours {
				lines = []string{"would apply ConfigMap @wanted", "would status Widget @live", "would delete ConfigMap @left", "would remove-finalizers Widget @going"}
			}
			for _, line := range append(lines, "would add-finalizers Widget @live", "would delete ConfigMap @stale") {
				rig.Shim.AwaitLog(strings.Replace(line, "@", e.Namespace+"/", 1))
			}
			staysAlive(e, mapKind, "stale", "left")
			wantNoRequests(e, rig, func(r harness.Request) bool { return r.Method != http.MethodGet })
			calls := rig.Handler.Calls(0, "")
			if len(calls) > 10 || slices.ContainsFunc(calls, func(c harness.Call) bool { return !c.DryRun || !honours && c.Phase != harness.Prune }) {
				t.Errorf("the handler was asked %v", calls)
			}
		})
	}
}
