package e2e

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
)

const (
	orphanPatch   = `metadata: {annotations: {outrigger.dev/orphan: "true"}}`
	deselectPatch = `metadata: {labels: {managed: "no"}}`
	pausePatch    = `metadata: {annotations: {outrigger.dev/paused: "true"}}`
	resumePatch   = `metadata: {annotations: {outrigger.dev/paused: null}}`
)

func isReleased(o *harness.Object) bool { return !o.HasFinalizer(ourFinalizer) }

// The handler asks for every child to be deleted, whatever the request says.
func TestD5OrphaningDeletesNothing(t *testing.T) {
	t.Parallel()
	for name, orphan := range map[string]func(*harness.Env, *harness.Rig){
		"cascade orphan": func(e *harness.Env, _ *harness.Rig) {
			e.DeleteCascading(widgetKind, "w", metav1.DeletePropagationOrphan)
		},
		"annotation": func(e *harness.Env, _ *harness.Rig) {
			e.Patch(widgetKind, "w", orphanPatch)
			e.Delete(widgetKind, "w")
		},
		"leaving the selector": func(e *harness.Env, _ *harness.Rig) { e.Patch(widgetKind, "w", deselectPatch) },
		"leaving the selector while the shim is down": func(e *harness.Env, rig *harness.Rig) {
			rig.Shim.Kill()
			e.Patch(widgetKind, "w", deselectPatch)
			rig.Shim.Restart()
		},
		"leaving the selector and deletion while the shim is down": func(e *harness.Env, rig *harness.Rig) {
			rig.Shim.Kill()
			e.Patch(widgetKind, "w", deselectPatch)
			e.Delete(widgetKind, "w")
			rig.Shim.Restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			relations := []string{"maps", "owned", "labelled"}
			c := trackingController(relationTo("owned", mapKind, server.Child, server.OwnerLink{}), relationTo("labelled", mapKind, server.Child, byLabel))
			c.Selector, c.Prune = "managed!=no", nil
			c.Sync = func(_ context.Context, r *server.Request, d *server.Decision) error {
				for _, relation := range relations {
					_ = d.Apply(relation, relation, nil)
				}
				return d.SetStatus(jsonMap{"synced": r.Parent.Generation})
			}
			c.Finalize = func(_ context.Context, r *server.Request, d *server.Decision) error {
				for _, relation := range relations {
					d.Delete(r.Related(relation))
				}
				d.Release()
				return nil
			}
			rig := e.Run(c)
			syncedWidget(e, "w", "")
			orphan(e, rig)
			e.Eventually("the parent to be released", func() bool { return isReleased(e.Get(widgetKind, "w")) })

			staysAlive(e, mapKind, relations...)
			wantNoRequests(e, rig, mapDeletes)
			if !rig.Handler.AwaitCall(harness.Finalize, "w").GetOrphaning() {
				t.Error("the handler was not told that the parent is orphaning")
			}
			if tracked := e.Get(mapKind, "maps"); tracked.GetLabels()[parentUIDLabel] != "" {
				t.Errorf("the tracked child is still linked: %s", tracked)
			}
			if owned := e.Get(mapKind, "owned"); len(owned.GetOwnerReferences()) > 0 {
				t.Errorf("the owned child is still linked: %s", owned)
			}
		})
	}
}

func TestD5OrphanFinalizerIsRecordedAtOnce(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", `spec: {maps: [a]}`)
	rig.Handler.Stop()
	e.DeleteCascading(widgetKind, "w", metav1.DeletePropagationOrphan)
	e.Await(widgetKind, "w", func(o *harness.Object) bool {
		return !o.HasFinalizer(metav1.FinalizerOrphanDependents) && o.GetAnnotations()["outrigger.dev/orphan"] == "true"
	})
	rig.Shim.Kill()
	rig.Handler.Restart()
	rig.Shim.Restart()
	e.AwaitGone(widgetKind, "w")
	staysAlive(e, mapKind, "a")
}

func TestD5AnnotationStopsATeardownThatHasBegun(t *testing.T) {
	e := parallelEnv(t)
	e.Run(trackingController())
	syncedWidget(e, "w", `spec: {maps: [a], delay: 1h}`)
	e.Delete(widgetKind, "w")
	e.Await(mapKind, "a", isMarked)
	e.Patch(widgetKind, "w", orphanPatch)
	e.AwaitGone(widgetKind, "w")
	staysAlive(e, mapKind, "a")
	e.Await(mapKind, "a", isUnmarked)
}

func TestD5AnnotationChangesNothingForALiveParent(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", orphanPatch+"\nspec: {maps: [a]}")
	e.Patch(widgetKind, "w", `spec: {maps: [b]}`)
	e.AwaitGone(mapKind, "a")
	e.Await(mapKind, "b")
	wantFinalizers(e, "w", ourFinalizer)
	if calls := rig.Handler.Calls(harness.Finalize, "w"); len(calls) > 0 {
		t.Error("FINALIZE was asked about a live parent")
	}
}

func TestPausedParentIsLeftAlone(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	w := e.Make(widgetKind, "w", pausePatch+"\nspec: {maps: [a]}")
	e.AwaitEvent(w, "Paused")
	staysUnasked(e, rig, 0, "w")
	wantNoRequests(e, rig, harness.Writes)
	e.Patch(widgetKind, "w", resumePatch)
	e.Await(mapKind, "a")
}

func TestPausedParentKeepsItsChildrenAndFinalizer(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", `spec: {maps: [a]}`)
	e.Patch(widgetKind, "w", pausePatch+"\nspec: {maps: []}")
	staysAlive(e, mapKind, "a")
	e.Delete(widgetKind, "w")
	staysUnasked(e, rig, harness.Finalize, "w")
	wantNoRequests(e, rig, mapDeletes)
	e.Patch(widgetKind, "w", resumePatch)
	e.AwaitGone(widgetKind, "w")
	e.AwaitGone(mapKind, "a")
}

func TestPausingDropsAnAnswerThatIsOnItsWay(t *testing.T) {
	e := parallelEnv(t)
	gate, c := harness.NewGate(t), trackingController()
	c.Sync = behindGate(gate, syncMaps)
	e.Run(c)
	w := e.Make(widgetKind, "w", `spec: {maps: [a]}`)
	gate.AwaitArrival()
	e.Patch(widgetKind, "w", pausePatch)
	e.AwaitEvent(w, "Paused")
	gate.Open()
	staysAbsent(e, mapKind, "a")
}

func TestPausedParentStillHasItsOrphaningRecorded(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	w := syncedWidget(e, "w", `spec: {maps: [a]}`)
	e.Patch(widgetKind, "w", pausePatch)
	e.AwaitEvent(w, "Paused")
	e.DeleteCascading(widgetKind, "w", metav1.DeletePropagationOrphan)
	e.Await(widgetKind, "w", func(o *harness.Object) bool {
		return !o.HasFinalizer(metav1.FinalizerOrphanDependents) && o.GetAnnotations()["outrigger.dev/orphan"] == "true"
	})
	rig.Shim.Restart()
	e.Patch(widgetKind, "w", resumePatch)
	e.AwaitGone(widgetKind, "w")
	staysAlive(e, mapKind, "a")
}
