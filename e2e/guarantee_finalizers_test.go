package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
)

const previousFinalizer = "old.example.com/cleanup"

var widgetPatches = harness.On("patch", "widgets")

func renamedController() server.Controller {
	c := trackingController()
	c.Finalizers[0].PreviousNames = []string{previousFinalizer}
	return c
}

func TestF1FinalizerIsStoredBeforeSyncInAWriteOfItsOwn(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	patch := rig.Proxy.Hold(widgetPatches)
	e.Make(widgetKind, "w", `spec: {maps: [a]}`)
	patch.AwaitArrival()
	staysUnasked(e, rig, harness.Sync, "w")
	if writes := rig.Proxy.Requests(harness.Writes); len(writes) != 1 {
		t.Fatalf("before the finalizer is stored, the shim sent:\n%s", writes)
	}

	patch.Open()
	e.Await(mapKind, "a")
	for _, call := range rig.Handler.Calls(harness.Sync, "w") {
		if !slices.Contains(call.GetParent().GetFinalizers(), ourFinalizer) {
			t.Errorf("SYNC was shown a parent without the finalizer: %s", call.GetParent().GetJson())
		}
	}
}

func TestF1NothingIsSyncedWhileTheFinalizerIsRefused(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	allow := rig.Proxy.Intercept(widgetPatches, func(x *harness.Exchange) { x.Answer(http.StatusForbidden, "not today") })
	w := e.Make(widgetKind, "w", `spec: {maps: [a]}`)
	e.AwaitEvent(w, "WriteFailed", "not today")
	staysUnasked(e, rig, harness.Sync, "w")
	allow()
	e.Await(mapKind, "a")
}

func TestF1GoesOnWhileTheHandlerIsDown(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	rig.Handler.Stop()
	e.Eventually("the shim to miss its handler", func() bool { code, _ := rig.Shim.HTTPGet("/readyz"); return code != http.StatusOK })
	heldWidget(e, "w", `spec: {maps: [a]}`)
	rig.Handler.Restart()
	e.Await(mapKind, "a")
}

// In each case another client changes the list after the shim has read it.
func TestF2OthersFinalizersAreNeitherDroppedNorRestored(t *testing.T) {
	t.Parallel()
	const kept, removed, added = "other.example.org/kept", "other.example.org/removed", "other.example.org/added"
	for name, stored := range map[string][]string{"adding": {removed, kept}, "renaming": {removed, previousFinalizer, kept}} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			rig := e.Run(renamedController())
			patch := rig.Proxy.Hold(widgetPatches)
			e.Make(widgetKind, "w", withFinalizers(stored...))
			patch.AwaitArrival()
			e.RemoveFinalizer(widgetKind, "w", removed)
			e.AddFinalizer(widgetKind, "w", added)
			patch.Open()
			e.Await(widgetKind, "w", isSynced)
			wantFinalizers(e, "w", kept, added, ourFinalizer)
		})
	}
	t.Run("adding the first", func(t *testing.T) {
		e := parallelEnv(t)
		patch := e.Run(trackingController()).Proxy.Hold(widgetPatches)
		e.Make(widgetKind, "w", "")
		patch.AwaitArrival()
		e.AddFinalizer(widgetKind, "w", added)
		patch.Open()
		e.Await(widgetKind, "w", isSynced)
		wantFinalizers(e, "w", added, ourFinalizer)
	})
	t.Run("releasing", func(t *testing.T) {
		e := parallelEnv(t)
		rig := e.Run(trackingController())
		syncedWidget(e, "w", withFinalizers(removed, ourFinalizer, kept))
		patch := rig.Proxy.Hold(widgetPatches)
		e.Delete(widgetKind, "w")
		patch.AwaitArrival()
		e.RemoveFinalizer(widgetKind, "w", removed)
		patch.Open()
		e.Await(widgetKind, "w", isReleased)
		wantFinalizers(e, "w", kept)
	})
	// On a terminating parent the API server itself refuses to restore a finalizer; here it would not.
	t.Run("releasing a live parent", func(t *testing.T) {
		e := parallelEnv(t)
		c := trackingController()
		c.Selector = "managed!=no"
		rig := e.Run(c)
		syncedWidget(e, "w", withFinalizers(removed, ourFinalizer, kept))
		patch := rig.Proxy.Hold(widgetPatches)
		e.Patch(widgetKind, "w", deselectPatch)
		patch.AwaitArrival()
		e.RemoveFinalizer(widgetKind, "w", removed)
		e.AddFinalizer(widgetKind, "w", added)
		patch.Open()
		e.Await(widgetKind, "w", isReleased)
		wantFinalizers(e, "w", kept, added)
	})
}

func TestF2AnotherClientEditsTheSameLists(t *testing.T) {
	e := parallelEnv(t)
	e.Run(trackingController())
	const parents, edits = 15, 4
	theirs := func(n int) string { return fmt.Sprintf("other.example.org/f%d", n) }
	for i := range parents {
		name := fmt.Sprint("w", i)
		e.Make(widgetKind, name, withFinalizers(theirs(0)))
		for n := 1; n <= edits; n++ {
			e.AddFinalizer(widgetKind, name, theirs(n))
		}
		e.RemoveFinalizer(widgetKind, name, theirs(0))
	}
	for i := range parents {
		name := fmt.Sprint("w", i)
		e.Await(widgetKind, name, harness.Holds(ourFinalizer))
		wantFinalizers(e, name, theirs(1), theirs(2), theirs(3), theirs(4), ourFinalizer)
		e.Delete(widgetKind, name)
		for n := 1; n < edits; n++ {
			e.RemoveFinalizer(widgetKind, name, theirs(n))
		}
	}
	for i := range parents {
		name := fmt.Sprint("w", i)
		e.Await(widgetKind, name, isReleased)
		wantFinalizers(e, name, theirs(edits))
	}
}

func TestF2NoFinalizerIsAddedToATerminatingParent(t *testing.T) {
	e := parallelEnv(t)
	e.Make(widgetKind, "going", withFinalizers(foreignFinalizer))
	e.Delete(widgetKind, "going")
	rig := e.Run(trackingController())
	syncedWidget(e, "live", "")
	staysUnasked(e, rig, 0, "going")
	wantNoRequests(e, rig, harness.On("patch", "", "going"))
}

func TestF2NotFoundWhileRemovingIsSuccess(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", "")
	// The cache must not be what tells the shim that the parent is gone.
	patch := rig.Proxy.Hold(widgetPatches)
	e.Delete(widgetKind, "w")
	patch.AwaitArrival()
	rig.Proxy.PauseWatches(harness.On("watch", "widgets"))
	e.RemoveFinalizer(widgetKind, "w", ourFinalizer)
	patch.Open()
	missed := rig.Proxy.AwaitRequest(func(r harness.Request) bool { return r.Verb == "patch" && r.Status == http.StatusNotFound })
	e.Consistently(quietSpell, "no pass fails", func() bool { return rig.Shim.Metric("outrigger_passes_total", `outcome="failed"`) == 0 })
	wantNoRequests(e, rig, func(r harness.Request) bool { return harness.Writes(r) && r.Seq > missed.Seq })
}

func TestF3PreviousNameIsSwappedInOneWrite(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(renamedController())
	syncedWidget(e, "w", withFinalizers(foreignFinalizer, previousFinalizer))
	wantFinalizers(e, "w", foreignFinalizer, ourFinalizer)
	if patches := rig.Proxy.Requests(widgetPatches); len(patches) != 1 {
		t.Errorf("want one write, got:\n%s", patches)
	}
}

func TestF3PreviousNameCountsOnATerminatingParent(t *testing.T) {
	e := parallelEnv(t)
	e.Make(widgetKind, "w", withFinalizers(previousFinalizer))
	labelledMap(e, "child", "w")
	e.Delete(widgetKind, "w")
	c := teardownController(byLabel)
	c.Finalizers[0].PreviousNames = []string{previousFinalizer}
	rig := e.Run(c)
	e.AwaitGone(widgetKind, "w")
	if e.Get(mapKind, "child") != nil {
		t.Error("the parent was released without its teardown")
	}
	wantNoRequests(e, rig, widgetPatches.And(func(r harness.Request) bool { return !r.Succeeded() }))
}

func TestF3LookalikeGetsOneWarningAndStays(t *testing.T) {
	e := parallelEnv(t)
	const lookalike = "widget-widgets-finalizer"
	rig := e.Run(trackingController())
	w := syncedWidget(e, "w", withFinalizers(lookalike, foreignFinalizer))
	if event := e.AwaitEvent(w, "UndeclaredFinalizer", lookalike, "previous_names"); event.Type != corev1.EventTypeWarning {
		t.Errorf("the Event is %s, want a Warning", event.Type)
	}
	rig.Handler.AwaitCall(harness.Sync, "w", pokeWidget(e, "w"))
	rig.Shim.Restart()
	e.Delete(widgetKind, "w")
	e.Await(widgetKind, "w", isReleased)
	e.Consistently(quietSpell, "there is one Warning", func() bool { return len(e.Events(w, "UndeclaredFinalizer")) == 1 })
	wantFinalizers(e, "w", lookalike, foreignFinalizer)
}

func TestF3FinalizerThatHoldsADeletionForAMinuteIsReported(t *testing.T) {
	e := parallelEnv(t)
	e.Run(trackingController())
	w := syncedWidget(e, "w", withFinalizers(foreignFinalizer))
	e.Delete(widgetKind, "w")
	since := e.Get(widgetKind, "w").GetDeletionTimestamp().Time
	time.Sleep(time.Until(since.Add(55 * time.Second)))
	event := e.AwaitEvent(w, "UndeclaredFinalizer", foreignFinalizer, "previous_names")
	if after := event.CreationTimestamp.Sub(since); after < 59*time.Second {
		t.Errorf("the Warning came after %s, want a minute", after)
	}
	wantFinalizers(e, "w", foreignFinalizer)
}
