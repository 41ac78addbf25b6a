package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

const manualFinalizer = "example.com/manual"

// echoSpec decides what the Widget's spec dictates.
func echoSpec(_ context.Context, r *server.Request, d *server.Decision) error {
	var widget struct {
		Spec struct {
			Status, Patch, Child jsonMap
			Conditions           []server.Condition
		}
	}
	if err := r.Parent.Decode(&widget); err != nil {
		return err
	}
	spec := widget.Spec
	if spec.Status != nil {
		_ = d.SetStatus(spec.Status)
	}
	if spec.Patch != nil {
		_ = d.PatchParent(spec.Patch)
	}
	if spec.Child != nil {
		_ = d.Apply("child", "child", jsonMap{"spec": spec.Child})
	}
	for _, condition := range spec.Conditions {
		d.SetCondition(condition)
	}
	return nil
}

func echoController() server.Controller {
	return syncController(echoSpec, server.Owned("child", gadgetKind.APIVersion, gadgetKind.Kind))
}

func lacksField(path string) func(*harness.Object) bool {
	return func(o *harness.Object) bool { return !o.Field(path).Exists() }
}

func TestRequestShowsTheParentAsStored(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	w := syncedWidget(e, "w", `{metadata: {labels: {a: b}, annotations: {c: d, kubectl.kubernetes.io/last-applied-configuration: "{}"}}, spec: {text: "<é\"\n>"}}`)
	call := rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool { return c.GetParent().GetResourceVersion() == w.GetResourceVersion() })
	got := proto.CloneOf(call.GetParent())
	got.Json = ""
	want := &pb.KubeObject{
		ApiVersion: widgetKind.APIVersion, Kind: "Widget", Namespace: e.Namespace, Name: "w", Uid: string(w.GetUID()), ResourceVersion: w.GetResourceVersion(),
		Generation: 1, Labels: map[string]string{"a": "b"}, Annotations: map[string]string{"c": "d"}, Finalizers: []string{ourFinalizer},
	}
	if !proto.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
	text := call.GetParent().GetJson()
	if gjson.Get(text, "spec.text").Str != "<é\"\n>" || strings.Contains(text, "managedFields") || strings.Contains(text, "last-applied") {
		t.Errorf("the JSON is %s", text)
	}
	if call.GetController() != "widgets" || call.GetRevision() == "" || !call.Streamed {
		t.Errorf("want a streamed request with controller and revision, got %v", call)
	}
	e.Delete(widgetKind, "w")
	if going := rig.Handler.AwaitCall(harness.Finalize, "w"); going.GetParent().GetDeletionTime() == nil || going.GetOrphaning() || going.GetUnprotected() || going.GetNamespaceTerminating() {
		t.Errorf("want an ordinary deletion, got %v", going)
	}
}

func TestRequestNamesItsTriggers(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(syncController(decideNothing, inputOf("things", gadgetKind, server.AllLink{})))
	await := func(kind pb.Trigger_Type, relation, name string) {
		t.Helper()
		rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool {
			return slices.ContainsFunc(c.GetTriggers(), func(got *pb.Trigger) bool {
				return proto.Equal(got, &pb.Trigger{Type: kind, Relation: relation, Namespace: e.Namespace, Name: name})
			})
		})
	}
	e.Make(widgetKind, "w", "")
	await(pb.Trigger_TYPE_ADDED, "", "w")
	pokeWidget(e, "w")
	await(pb.Trigger_TYPE_MODIFIED, "", "w")
	e.Make(gadgetKind, "g", "")
	await(pb.Trigger_TYPE_ADDED, "things", "g")
	e.Delete(gadgetKind, "g")
	await(pb.Trigger_TYPE_DELETED, "things", "g")
}

func TestLargeIntegersStayExact(t *testing.T) {
	e := parallelEnv(t)
	const big, next = "9007199254740993", "9007199254740992" // 2^53+1, and the float that it rounds to
	rig := e.Run(echoController())
	spec := func(n string) string {
		return fmt.Sprintf(`spec: {status: {big: %s}, child: {big: %[1]s}, patch: {spec: {big: %[1]s}}}`, n)
	}
	hold := func(path, n string) func(*harness.Object) bool {
		return func(o *harness.Object) bool { return o.Field(path).Raw == n }
	}
	e.Make(widgetKind, "w", spec(next))
	e.Await(widgetKind, "w", hold("status.big", next))
	e.Patch(widgetKind, "w", spec(big))
	e.Await(widgetKind, "w", hold("status.big", big), hold("spec.big", big))
	e.Await(gadgetKind, "child", hold("spec.big", big))
	rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool { return gjson.Get(c.GetParent().GetJson(), "spec.big").Raw == big })
}

func TestDecisionIsCarriedOutInOrderAndStopsAtAFailure(t *testing.T) {
	e := parallelEnv(t)
	const leaving = "example.com/leaving"
	c := widgetController(server.OwnerLink{})
	c.Prune, c.Finalizers = nil, []server.Finalizer{{Name: manualFinalizer, Manual: true}, {Name: leaving, Manual: true}}
	c.Sync = func(ctx context.Context, r *server.Request, d *server.Decision) error {
		d.RemoveFinalizer(leaving)
		d.AddFinalizer(manualFinalizer)
		_ = d.PatchParent(jsonMap{"metadata": jsonMap{"labels": jsonMap{"patched": "yes"}}})
		return syncMaps(ctx, r, d)
	}
	rig := e.Run(c)
	allow := rig.Proxy.Intercept(mapPatches, func(x *harness.Exchange) { x.Answer(http.StatusForbidden, "over quota") })
	w := e.Make(widgetKind, "w", withFinalizers(leaving)+"\nspec: {maps: [a]}")
	e.AwaitEvent(w, "WriteFailed", "over quota")
	rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool {
		return c.GetAttempt() > 0 && strings.Contains(c.GetLastError(), "over quota")
	})
	e.Await(widgetKind, "w", harness.Holds(manualFinalizer), harness.Holds(leaving), harness.FieldIs("metadata.labels.patched", "yes"), lacksField("status"))

	allow()
	e.Await(widgetKind, "w", func(o *harness.Object) bool { return !o.HasFinalizer(leaving) })
	rig.Handler.AwaitCall(harness.Sync, "w", pokeWidget(e, "w"))
	writes := rig.Proxy.Requests(harness.Match(harness.Writes).And(harness.Request.Succeeded))
	if len(writes) != 5 || !strings.Contains(writes[0].Body, manualFinalizer) || !strings.Contains(writes[1].Body, "patched") ||
		writes[2].Resource != "configmaps" || writes[3].Subresource != "status" || !strings.Contains(writes[4].Body, "finalizers") {
		t.Errorf("want the new finalizer, the patch, the apply, the status and the removal, got:\n%s", writes)
	}
}

func TestManualFinalizerIsLeftToTheUser(t *testing.T) {
	e := parallelEnv(t)
	c := widgetController(byLabel)
	c.Finalizers[0].Manual = true
	rig := e.Run(c)
	syncedWidget(e, "plain", `spec: {maps: [kept]}`)
	wantFinalizers(e, "plain")
	syncedWidget(e, "opted-in", withFinalizers(ourFinalizer)+"\nspec: {maps: [cleaned]}")
	e.Delete(widgetKind, "plain")
	e.Delete(widgetKind, "opted-in")
	e.AwaitGone(mapKind, "cleaned")
	staysUnasked(e, rig, harness.Finalize, "plain")
	wantNoRequests(e, rig, harness.On("delete", "configmaps", "kept"))
}

func TestApplyOwnsOnlyTheFieldsThatItSends(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(echoController())
	e.Make(widgetKind, "w", `spec: {child: {kept: 1, dropped: 2}}`)
	e.Await(gadgetKind, "child")
	e.Patch(gadgetKind, "child", `spec: {theirs: 3}`)
	e.Patch(widgetKind, "w", `spec: {child: {dropped: null}}`)
	child := e.Await(gadgetKind, "child", harness.FieldIs("spec", `{"kept":1,"theirs":3}`))

	e.Patch(widgetKind, "w", `spec: {child: null}`)
	rig.Handler.AwaitCall(harness.Sync, "w", pokeWidget(e, "w"))
	staysUnwritten(e, gadgetKind, child)
}

func TestFinalizeAppliesWithoutErasingWhatSyncApplied(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController()
	c.Finalize = func(_ context.Context, _ *server.Request, d *server.Decision) error {
		_ = d.Apply("maps", "a", jsonMap{"data": jsonMap{"closing": "yes"}})
		_ = d.PatchParent(jsonMap{"spec": jsonMap{"replicas": 0}})
		return d.SetStatus(jsonMap{"phase": "closing"})
	}
	e.Run(c)
	syncedWidget(e, "w", `spec: {maps: [a], value: precious}`)
	e.Delete(widgetKind, "w")
	e.Await(widgetKind, "w", harness.FieldIs("status.phase", "closing"), harness.FieldIs("spec.replicas", "0"))
	e.Await(mapKind, "a", harness.FieldIs("data.closing", "yes"), harness.FieldIs("data.value", "precious"))
	staysHeld(e, "w")
}

func TestStatusOwnsOnlyTheFieldsThatItSends(t *testing.T) {
	t.Parallel()
	for name, subresource := range map[string][]string{"with a subresource": {"status"}, "without": nil} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			kind := widgetKind
			if subresource == nil {
				kind = e.NewKind("Plain", harness.CRDOptions{NoStatusSubresource: true})
			}
			c := echoController()
			c.APIVersion, c.Kind = kind.APIVersion, kind.Kind
			rig := e.Run(c)
			e.Make(kind, "w", `spec: {status: {kept: 1, dropped: 2}}`)
			e.Await(kind, "w", harness.FieldIs("status.dropped", "2"))
			e.Patch(kind, "w", `status: {theirs: 3}`, subresource...)
			e.Patch(kind, "w", `spec: {status: {dropped: null}}`)
			e.Await(kind, "w", harness.FieldIs("status", `{"kept":1,"theirs":3}`))

			silent := e.Patch(kind, "w", `spec: {status: null}`)
			rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool { return c.GetParent().GetGeneration() == silent.GetGeneration() })
			staysUnwritten(e, kind, silent)
		})
	}
}

func TestConditionsAreMergedByType(t *testing.T) {
	e := parallelEnv(t)
	const ready, longAgo = `status.conditions.#(type=="Ready").`, "2020-01-01T00:00:00Z"
	e.Make(widgetKind, "w", `spec: {conditions: [{type: Ready, status: "False", reason: Starting, message: soon}]}`)
	e.Patch(widgetKind, "w", `status: {conditions: [
		{type: Theirs, status: "True"}, {type: Ready, status: "False", reason: Old, lastTransitionTime: "`+longAgo+`"}]}`, "status")
	e.Run(echoController())
	e.Await(widgetKind, "w", harness.FieldIs(ready+"reason", "Starting"), harness.FieldIs(ready+"message", "soon"),
		harness.FieldIs(ready+"observedGeneration", "1"), harness.FieldIs(ready+"lastTransitionTime", longAgo))

	e.Patch(widgetKind, "w", `spec: {conditions: [{type: Ready, status: "True", reason: Done}]}`)
	w := e.Await(widgetKind, "w", harness.FieldIs(ready+"status", "True"), harness.FieldIs(ready+"observedGeneration", "2"))
	if w.Field(ready+"lastTransitionTime").Str == longAgo || w.Field("status.conditions.#.type").Raw != `["Theirs","Ready"]` {
		t.Errorf("the conditions are %s", w.Field("status.conditions"))
	}
}

func TestEventsOfADecisionAreRecordedOnce(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(syncController(func(_ context.Context, _ *server.Request, d *server.Decision) error {
		d.Event("Fine", "all is well")
		d.Warn("Wordy", strings.Repeat("é", 2000))
		return nil
	}))
	w := e.Make(widgetKind, "w", "")
	if fine, wordy := e.AwaitEvent(w, "Fine", "all is well"), e.AwaitEvent(w, "Wordy", "ééé"); fine.Type != corev1.EventTypeNormal || wordy.Type != corev1.EventTypeWarning {
		t.Errorf("the types are %s and %s", fine.Type, wordy.Type)
	}
	rig.Handler.AwaitCall(harness.Sync, "w", pokeWidget(e, "w"))
	e.Consistently(quietSpell, "there are two Events", func() bool { return len(e.Events(w, "")) == 2 })
}

func triggeredBy(kind pb.Trigger_Type) func(harness.Call) bool {
	return func(c harness.Call) bool {
		return slices.ContainsFunc(c.GetTriggers(), func(trigger *pb.Trigger) bool { return trigger.GetType() == kind })
	}
}

func TestTimersAskAgain(t *testing.T) {
	t.Parallel()
	const period = 2 * time.Second
	resyncing := syncController(decideNothing)
	resyncing.Resync = period
	for name, c := range map[string]server.Controller{
		"resync": resyncing,
		"requeue_after": syncController(func(_ context.Context, _ *server.Request, d *server.Decision) error {
			d.RequeueAfter(period)
			return nil
		}),
	} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			rig := e.Run(c)
			e.Make(widgetKind, "w", "")
			first := rig.Handler.AwaitCall(harness.Sync, "w")
			second := rig.Handler.AwaitCall(harness.Sync, "w", triggeredBy(pb.Trigger_TYPE_TIMER))
			third := rig.Handler.AwaitCall(harness.Sync, "w", triggeredBy(pb.Trigger_TYPE_TIMER), arrivedAfter(second.Arrived))
			if took := third.Arrived.Sub(first.Arrived); took < period {
				t.Errorf("asked twice more within %s", took)
			}
		})
	}
}

func TestRetryCarriesTheDecisionOutAndAsksAgain(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(syncController(func(_ context.Context, r *server.Request, d *server.Decision) error {
		if r.Attempt < 3 {
			d.Retry()
		}
		return d.SetStatus(jsonMap{"tried": true})
	}))
	e.Make(widgetKind, "w", "")
	third := rig.Handler.AwaitCall(harness.Sync, "w", triggeredBy(pb.Trigger_TYPE_RETRY), func(c harness.Call) bool { return c.GetAttempt() == 3 })
	if !gjson.Get(third.GetParent().GetJson(), "status.tried").Bool() {
		t.Error("a decision with retry was not carried out")
	}
	if next := rig.Handler.AwaitCall(harness.Sync, "w", pokeWidget(e, "w")); next.GetAttempt() != 0 || next.GetLastError() != "" {
		t.Errorf("a success did not reset the attempts: %v", next)
	}
}

func TestPermanentErrorWaitsForAnEdit(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(syncController(onlyWhen(valueIs("bad"), func(context.Context, *server.Request, *server.Decision) error {
		return server.Permanent(errors.New("the value is bad"))
	}, syncMaps)))
	e.AwaitEvent(e.Make(widgetKind, "w", `spec: {value: bad}`), "HandlerFailed", "the value is bad")
	e.Consistently(quietSpell, "there is no retry", func() bool { return len(rig.Handler.Calls(harness.Sync, "w")) == 1 })
	e.Patch(widgetKind, "w", `spec: {value: good}`)
	e.Await(widgetKind, "w", isSynced)
}

func TestTimeoutEndsACall(t *testing.T) {
	e := parallelEnv(t)
	c := syncController(behindGate(harness.NewGate(t), decideNothing))
	c.Timeout = time.Second
	rig := e.Run(c)
	e.Make(widgetKind, "w", "")
	retry := rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool { return c.GetAttempt() == 1 })
	// Well under the 30 s that apply without a declared timeout.
	if took := retry.Arrived.Sub(rig.Handler.Calls(harness.Sync, "w")[0].Arrived); took > 20*time.Second || retry.GetLastError() == "" {
		t.Errorf("retried after %s, with the error %q", took, retry.GetLastError())
	}
}

func TestUnaryHandlerServesAWholeLife(t *testing.T) {
	e := parallelEnv(t)
	rig := e.RunWith(e.HostService(unaryOnlyService{harness.Service(t, trackingController())}), harness.ShimOptions{})
	syncedWidget(e, "w", `spec: {maps: [a, b]}`)
	e.Patch(widgetKind, "w", `spec: {maps: [a]}`)
	e.AwaitGone(mapKind, "b")
	e.Delete(widgetKind, "w")
	e.AwaitGone(widgetKind, "w")
	e.AwaitGone(mapKind, "a")
	if failed := rig.Shim.Metric("outrigger_passes_total", `outcome="failed"`); failed > 0 {
		t.Errorf("falling back cost %v failed passes", failed)
	}
}

func TestDeletingTheNamespaceFinishes(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController(gadgetReferrers))
	syncedWidget(e, "w", `spec: {maps: [a]}`)
	e.Make(gadgetKind, "user", `spec: {widget: w}`)
	e.Delete(harness.Namespace, e.Namespace)
	if !rig.Handler.AwaitCall(harness.Finalize, "w").GetNamespaceTerminating() {
		t.Error("the handler was not told that the namespace is terminating")
	}
	e.AwaitGone(harness.Namespace, e.Namespace)
}
