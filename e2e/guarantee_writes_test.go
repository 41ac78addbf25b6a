package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
)

var mapPatches = harness.On("patch", "configmaps")

func staysUnwritten(e *harness.Env, kind harness.Kind, object *harness.Object) {
	e.T.Helper()
	e.Consistently(quietSpell, object.GetName()+" is not written to", func() bool {
		return e.Get(kind, object.GetName()).Field("metadata.resourceVersion").Str == object.GetResourceVersion()
	})
}

func writeEverything(_ context.Context, _ *server.Request, d *server.Decision) error {
	_ = d.PatchParent(jsonMap{"metadata": jsonMap{"labels": jsonMap{"decided": "for-the-old"}}})
	_ = d.Apply("maps", "for-the-old", nil)
	return d.SetStatus(jsonMap{"decided": "for the old"})
}

func TestW1NamesakeReplacesAParentWhoseSyncIsBlocked(t *testing.T) {
	e := parallelEnv(t)
	gate := harness.NewGate(t)
	rig := e.Run(syncController(onlyWhen(valueIs("old"), behindGate(gate, writeEverything), decideNothing), server.Owned("maps", "v1", "ConfigMap")))
	e.Make(widgetKind, "w", `spec: {value: old}`)
	gate.AwaitArrival()
	namesake := replaceWith(e, widgetKind, "w", "")
	rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool { return c.GetParent().GetUid() == string(namesake.GetUID()) })
	gate.Open()
	staysUnwritten(e, widgetKind, namesake)
	wantNoRequests(e, rig, mapPatches)
}

// The write has left the shim when the parent is replaced, and no cache can warn of that.
func TestW1WriteOnItsWayMissesANamesakeOfTheParent(t *testing.T) {
	t.Parallel()
	deciding := func(decide func(*server.Decision)) server.Controller {
		return syncController(func(_ context.Context, _ *server.Request, d *server.Decision) error { decide(d); return nil })
	}
	for name, c := range map[string]server.Controller{
		"finalizer":    trackingController(),
		"parent patch": deciding(func(d *server.Decision) { _ = d.PatchParent(jsonMap{"spec": jsonMap{"value": "patched"}}) }),
		"status":       deciding(func(d *server.Decision) { _ = d.SetStatus(jsonMap{"ready": true}) }),
		"condition": deciding(func(d *server.Decision) {
			d.SetCondition(server.Condition{Type: "Ready", Status: "True", Reason: "Done"})
		}),
	} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			rig := e.Run(c)
			write := rig.Proxy.Hold(harness.Writes)
			e.Make(widgetKind, "w", "")
			write.AwaitArrival()
			rig.Proxy.PauseWatches(nil)
			namesake := replaceWith(e, widgetKind, "w", "")
			write.Open()
			rig.Proxy.AwaitRequest(harness.Writes)
			staysUnwritten(e, widgetKind, namesake)
		})
	}
}

func TestW1ReleaseOnItsWayMissesANamesake(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", "")
	release := rig.Proxy.Hold(widgetPatches)
	e.Delete(widgetKind, "w")
	release.AwaitArrival()
	rig.Proxy.PauseWatches(nil)
	e.RemoveFinalizer(widgetKind, "w", ourFinalizer)
	namesake := e.Make(widgetKind, "w", withFinalizers(ourFinalizer))
	release.Open()
	staysUnwritten(e, widgetKind, namesake)
}

func TestW1StatusDoesNotRecreateAParent(t *testing.T) {
	e := parallelEnv(t)
	c := syncController(func(_ context.Context, _ *server.Request, d *server.Decision) error {
		return d.SetStatus(jsonMap{"ready": true})
	})
	kind := e.NewKind("Plain", harness.CRDOptions{NoStatusSubresource: true})
	c.APIVersion, c.Kind = kind.APIVersion, kind.Kind
	rig := e.Run(c)
	write := rig.Proxy.Hold(harness.Writes)
	e.Make(kind, "p", "")
	write.AwaitArrival()
	e.Delete(kind, "p")
	write.Open()
	staysAbsent(e, kind, "p")
}

func TestW1WriteOnItsWayMissesANamesakeOfTheChild(t *testing.T) {
	t.Parallel()
	for name, cause := range map[string]func(*harness.Env){
		"apply":      func(e *harness.Env) { e.Patch(widgetKind, "w", `spec: {value: new}`) },
		"grace mark": func(e *harness.Env) { e.Patch(widgetKind, "w", `spec: {maps: [], delay: 1h}`) },
		"unlink": func(e *harness.Env) {
			e.Patch(widgetKind, "w", orphanPatch)
			e.Delete(widgetKind, "w")
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			rig := e.Run(trackingController())
			syncedWidget(e, "w", `spec: {maps: [a]}`)
			write := rig.Proxy.Hold(mapPatches)
			cause(e)
			write.AwaitArrival()
			namesake := replaceWith(e, mapKind, "a", `metadata: {labels: {`+parentUIDLabel+`: another}}`)
			write.Open()
			staysUnwritten(e, mapKind, namesake)
		})
	}
}

func TestW2ApplyToAShownChildOnlyUpdates(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController()
	c.Sync = onlyWhen(func(r *server.Request) bool { return valueIs("new")(r) && r.Find("maps", "a") == nil }, decideNothing, syncMaps)
	rig := e.Run(c)
	syncedWidget(e, "w", `spec: {maps: [a]}`)
	write := rig.Proxy.Hold(mapPatches)
	e.Patch(widgetKind, "w", `spec: {value: new}`)
	write.AwaitArrival()
	e.Delete(mapKind, "a")
	write.Open()
	staysAbsent(e, mapKind, "a")
}

func TestW2ObjectThatIsNotLinkedIsNotTakenOver(t *testing.T) {
	t.Parallel()
	for name, link := range map[string]server.Link{"tracked": server.TrackedLink{}, "owner": server.OwnerLink{}, "label": byLabel} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			e.Run(widgetController(link))
			theirs := e.Make(mapKind, "theirs", `data: {value: theirs}`)
			syncedWidget(e, "first", `spec: {maps: [taken], value: first}`)
			for _, existing := range []*harness.Object{theirs, e.Get(mapKind, "taken")} {
				name := existing.GetName()
				w := e.Make(widgetKind, "wants-"+name, `spec: {maps: [`+name+`], value: mine}`)
				if event := e.AwaitEvent(w, "NotOurs", name); event.Type != corev1.EventTypeWarning {
					t.Errorf("the Event is %s, want a Warning", event.Type)
				}
				e.Delete(widgetKind, w.GetName())
				e.AwaitGone(widgetKind, w.GetName())
				staysUnwritten(e, mapKind, existing)
			}
		})
	}
}

func TestW2CopyOfATrackedChildIsNoChild(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", `spec: {maps: [original]}`)
	original := e.Get(mapKind, "original")
	duplicate := e.Make(mapKind, "copy", fmt.Sprintf(`metadata: {labels: %s, annotations: %s}`,
		original.Field("metadata.labels").Raw, original.Field("metadata.annotations").Raw))
	e.Delete(widgetKind, "w")
	e.AwaitGone(widgetKind, "w")
	staysUnwritten(e, mapKind, duplicate)
	for _, call := range rig.Handler.Calls(0, "w") {
		if slices.Contains(call.Names("maps"), "copy") {
			t.Fatalf("%s was shown the copy", call.GetPhase())
		}
	}
}

// defaultedController's children are all defaulted, normalised or rewritten by the API server.
func defaultedController() server.Controller {
	c := trackingController(server.Tracked("services", "v1", "Service"), server.Owned("secrets", "v1", "Secret"), server.Tracked("apps", "apps/v1", "Deployment"))
	c.Resync = time.Second
	c.Sync = func(ctx context.Context, r *server.Request, d *server.Decision) error {
		_ = d.Apply("services", "web", json.RawMessage(`{"spec": {"ports": [{"port": 80}], "selector": {"app": "web"}}}`))
		_ = d.Apply("secrets", "web", json.RawMessage(`{"stringData": {"password": "hunter2"}}`))
		_ = d.Apply("apps", "web", json.RawMessage(`{"metadata": {"creationTimestamp": null}, "spec": {"paused": false, "selector": {"matchLabels": {"app": "web"}},
			"template": {"metadata": {"labels": {"app": "web"}}, "spec": {"volumes": [], "containers": [
				{"name": "web", "image": "web", "ports": [{"containerPort": 80}], "env": [{"name": "EMPTY", "value": ""}],
				 "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}}}]}}}}`))
		_ = d.PatchParent(jsonMap{"metadata": jsonMap{"annotations": jsonMap{"seen": "yes", "absent": nil}}})
		d.SetCondition(server.Condition{Type: "Ready", Status: "True", Reason: "Done"})
		return syncMaps(ctx, r, d)
	}
	return c
}

// awaitResyncs waits until SYNC has been asked twice more, so that one whole pass lies between.
func awaitResyncs(e *harness.Env, rig *harness.Rig) {
	e.T.Helper()
	before := len(rig.Handler.Calls(harness.Sync, "w"))
	e.Eventually("two more passes", func() bool { return len(rig.Handler.Calls(harness.Sync, "w")) >= before+2 })
}

func writesSince(moment time.Time) harness.Match {
	return func(r harness.Request) bool { return harness.Writes(r) && r.Arrived.After(moment) }
}

func TestW3SettledObjectsCostNoWrites(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(defaultedController())
	syncedWidget(e, "w", `spec: {maps: [a]}`)
	awaitResyncs(e, rig)
	settled := time.Now()
	awaitResyncs(e, rig)
	rig.Shim.Restart()
	awaitResyncs(e, rig)
	wantNoRequests(e, rig, writesSince(settled))
	wantNoRequests(e, rig, func(r harness.Request) bool { return r.Query.Has("dryRun") })
}

func TestW3PrunedFieldCostsAtMostOneWriteAfterARestart(t *testing.T) {
	e := parallelEnv(t)
	const known = `{type: object, properties: {known: {type: string}}}`
	kind := e.NewKind("Strict", harness.CRDOptions{Schema: `{type: object, properties: {spec: ` + known + `, status: ` + known + `}}`})
	c := syncController(func(_ context.Context, r *server.Request, d *server.Decision) error {
		if r.Parent.Name != "w" {
			return nil
		}
		_ = d.Apply("children", "child", jsonMap{"spec": jsonMap{"known": "yes", "lostInSpec": "yes"}})
		return d.SetStatus(jsonMap{"known": "yes", "lostInStatus": "yes"})
	}, server.Owned("children", kind.APIVersion, kind.Kind))
	c.APIVersion, c.Kind, c.Resync = kind.APIVersion, kind.Kind, time.Second
	rig := e.Run(c)
	w := e.Make(kind, "w", "")
	e.Await(kind, "child", harness.FieldIs("spec.known", "yes"))
	e.Await(kind, "w", harness.FieldIs("status.known", "yes"))
	e.AwaitEvent(w, "FieldPruned", "lostInSpec")
	e.AwaitEvent(w, "FieldPruned", "lostInStatus")
	awaitResyncs(e, rig)
	settled := time.Now()
	awaitResyncs(e, rig)
	wantNoRequests(e, rig, writesSince(settled))

	rig.Shim.Restart()
	awaitResyncs(e, rig)
	awaitResyncs(e, rig)
	for _, name := range []string{"w", "child"} {
		if writes := rig.Proxy.Requests(writesSince(settled).And(harness.On("", "", name))); len(writes) > 1 {
			t.Errorf("after a restart, %s cost:\n%s", name, writes)
		}
	}
}

func TestW3DriftIsRepaired(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", `spec: {maps: [a], value: right}`)
	isRight := harness.FieldIs("data.value", "right")
	e.Patch(mapKind, "a", `data: {value: wrong, theirs: kept}`)
	e.Await(mapKind, "a", isRight, harness.FieldIs("data.theirs", "kept"))
	e.Patch(mapKind, "a", `data: {value: null}`)
	e.Await(mapKind, "a", isRight)
	e.Delete(mapKind, "a")
	e.Await(mapKind, "a", isRight)
	e.Patch(widgetKind, "w", `status: {synced: 99}`, "status")
	e.Await(widgetKind, "w", isSynced)

	rig.Shim.Kill()
	e.Patch(mapKind, "a", `data: {value: wrong}`)
	rig.Shim.Restart()
	e.Await(mapKind, "a", isRight)
}

func TestW3DriftInTheOnlyFieldOfANestedObjectIsRepaired(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController(server.Tracked("gadgets", gadgetKind.APIVersion, gadgetKind.Kind))
	c.Sync = func(_ context.Context, _ *server.Request, d *server.Decision) error {
		return d.Apply("gadgets", "g", map[string]any{"spec": map[string]any{"size": 1, "config": map[string]int{"a": 1}}})
	}
	e.Run(c)
	e.Make(widgetKind, "w", "")
	isRight := harness.FieldIs("spec.config.a", "1")
	e.Await(gadgetKind, "g", isRight)
	for _, edit := range []string{`spec: {config: {a: 2}}`, `spec: {config: {a: null}}`} {
		e.Patch(gadgetKind, "g", edit)
		e.Await(gadgetKind, "g", isRight)
	}
}

func TestW4HandlerIsNeverShownAViewOlderThanTheShimsWrite(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		edit, resource string
		write          harness.Match
		isFresh        func(harness.Call) bool
	}{
		"create": {`spec: {maps: [a, b]}`, "configmaps", harness.On("patch", "configmaps", "b"), showing("maps", "a", "b")},
		"delete": {`spec: {maps: []}`, "configmaps", mapDeletes, showing("maps")},
		"update": {`spec: {value: new}`, "configmaps", mapPatches, func(c harness.Call) bool {
			return gjson.Get(c.GetRelated()["maps"].GetItems()[0].GetJson(), "data.value").Str == "new"
		}},
		"status": {`spec: {other: edit}`, "widgets", harness.On("patch", "widgets/status"), func(c harness.Call) bool {
			return gjson.Get(c.GetParent().GetJson(), "status.synced").Int() == 2
		}},
	} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			rig := e.Run(trackingController(relationTo("inputs", gadgetKind, server.Input, server.AllLink{})))
			syncedWidget(e, "w", `spec: {maps: [a]}`)
			rig.Handler.AwaitCall(harness.Sync, "w", pokeWidget(e, "w"))
			write := rig.Proxy.Hold(test.write)
			e.Patch(widgetKind, "w", test.edit)
			write.AwaitArrival()
			resume := rig.Proxy.PauseWatches(harness.On("watch", test.resource))
			opened := time.Now()
			write.Open()
			rig.Proxy.AwaitRequest(test.write.And(func(r harness.Request) bool { return r.Answered.After(opened) }))

			// Only a request that shows this input was surely built after the write.
			e.Make(gadgetKind, "trigger", "")
			staleCall := func(c harness.Call) bool { return showing("inputs", "trigger")(c) && !test.isFresh(c) }
			e.Consistently(quietSpell, "no request is stale", func() bool { return !slices.ContainsFunc(rig.Handler.Calls(0, "w"), staleCall) })
			resume()
			rig.Handler.AwaitCall(harness.Sync, "w", showing("inputs", "trigger"), test.isFresh)
		})
	}
}

func TestW4WriteWhoseReplyIsLostIsReadBack(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	syncedWidget(e, "w", `spec: {maps: [a]}`)
	rig.Proxy.PauseWatches(harness.On("watch", "configmaps"))
	rig.Proxy.Intercept(mapPatches, func(x *harness.Exchange) {
		x.Forward()
		x.Drop()
	})
	e.Patch(widgetKind, "w", `spec: {value: new}`)
	retry := rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool { return c.GetAttempt() > 0 })
	if shown := retry.GetRelated()["maps"].GetItems()[0].GetJson(); gjson.Get(shown, "data.value").Str != "new" {
		t.Errorf("the retry was shown the child as it was before the write: %s", shown)
	}
}
