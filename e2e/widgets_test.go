package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

// The controller that the tests of the guarantees share, and the helpers around it.

const (
	ourFinalizer     = "example.com/widgets"
	foreignFinalizer = "other.example.org/hold"
	// linkLabel holds the name of a Widget.
	linkLabel      = "example.com/widget"
	parentUIDLabel = "outrigger.dev/parent-uid"
	// quietSpell is how long a test watches for something that must not happen.
	quietSpell = time.Second
)

var (
	widgetKind = harness.Widget
	gadgetKind = harness.Gadget
	mapKind    = harness.ConfigMap

	byLabel = server.LabelLink{Key: linkLabel}
	// gadgetReferrers are the Gadgets whose spec.widget names the parent.
	gadgetReferrers = relationTo("users", gadgetKind, server.Referrer, server.FieldLink{Paths: []string{"spec.widget"}})
)

type jsonMap = map[string]any

type widgetSpec struct {
	// Maps are the ConfigMaps that should exist, and Value is their content.
	Maps  []string
	Value string
	// Waves and Delay shape the deletions.
	Waves map[string]int32
	Delay metav1.Duration
}

func specOfWidget(r *server.Request) widgetSpec {
	var widget struct{ Spec widgetSpec }
	if err := r.Parent.Decode(&widget); err != nil {
		panic(err)
	}
	return widget.Spec
}

// widgetController keeps the ConfigMaps that a Widget lists, as the relation "maps".
func widgetController(link server.Link, more ...server.Relation) server.Controller {
	return server.Controller{
		Name: "widgets", APIVersion: widgetKind.APIVersion, Kind: widgetKind.Kind, HonorsDryRun: true,
		Finalizers: []server.Finalizer{{Name: ourFinalizer}},
		Relations:  append([]server.Relation{relationTo("maps", mapKind, server.Child, link)}, more...),
		Prune:      pruneMaps, Sync: syncMaps, Finalize: finalizeMaps,
	}
}

func trackingController(more ...server.Relation) server.Controller {
	return widgetController(server.TrackedLink{}, more...)
}

// teardownController only finalizes: the test makes the children.
func teardownController(link server.Link, more ...server.Relation) server.Controller {
	c := widgetController(link, more...)
	c.Prune, c.Sync = nil, nil
	return c
}

// syncController has no finalizer, and is asked nothing but SYNC.
func syncController(sync server.Func, relations ...server.Relation) server.Controller {
	return server.Controller{Name: "widgets", APIVersion: widgetKind.APIVersion, Kind: widgetKind.Kind, Relations: relations, Sync: sync}
}

func relationTo(name string, kind harness.Kind, role server.Role, link server.Link) server.Relation {
	return server.Relation{Name: name, APIVersion: kind.APIVersion, Kind: kind.Kind, Role: role, Link: link}
}

func pruneMaps(_ context.Context, r *server.Request, d *server.Decision) error {
	deleteMapsBut(specOfWidget(r).Maps, r, d)
	return nil
}

func syncMaps(_ context.Context, r *server.Request, d *server.Decision) error {
	spec := specOfWidget(r)
	for _, name := range spec.Maps {
		if err := d.Apply("maps", name, jsonMap{"data": jsonMap{"value": spec.Value}}); err != nil {
			return err
		}
	}
	return d.SetStatus(jsonMap{"synced": r.Parent.Generation})
}

func finalizeMaps(_ context.Context, r *server.Request, d *server.Decision) error {
	deleteMapsBut(nil, r, d)
	d.Release()
	return nil
}

func deleteMapsBut(keep []string, r *server.Request, d *server.Decision) {
	spec := specOfWidget(r)
	for _, child := range r.Related("maps") {
		if !slices.Contains(keep, child.Name) {
			d.Delete([]*server.Object{child}, server.Wave(spec.Waves[child.Name]), server.After(spec.Delay.Duration))
		}
	}
}

func decideNothing(context.Context, *server.Request, *server.Decision) error { return nil }

func releaseAtOnce(_ context.Context, _ *server.Request, d *server.Decision) error {
	d.Release()
	return nil
}

// behindGate makes a phase wait at the gate. It ignores cancellation, so that its answer, however
// stale, does reach the shim.
func behindGate(gate *harness.Gate, next server.Func) server.Func {
	return func(ctx context.Context, r *server.Request, d *server.Decision) error {
		_ = gate.Pass(context.WithoutCancel(ctx))
		return next(ctx, r, d)
	}
}

// onlyWhen uses special for the requests that it applies to, and usual for the others.
func onlyWhen(applies func(*server.Request) bool, special, usual server.Func) server.Func {
	return func(ctx context.Context, r *server.Request, d *server.Decision) error {
		if applies(r) {
			return special(ctx, r, d)
		}
		return usual(ctx, r, d)
	}
}

func valueIs(value string) func(*server.Request) bool {
	return func(r *server.Request) bool { return specOfWidget(r).Value == value }
}

func failWith(message string) server.Func {
	return func(context.Context, *server.Request, *server.Decision) error { return errors.New(message) }
}

// parallelEnv marks a test as parallel, and gives it a namespace.
func parallelEnv(t *testing.T) *harness.Env {
	t.Helper()
	t.Parallel()
	return harness.New(t)
}

// syncedWidget makes a Widget, and waits until syncMaps was carried out for it.
func syncedWidget(e *harness.Env, name, body string) *harness.Object {
	e.T.Helper()
	e.Make(widgetKind, name, body)
	return e.Await(widgetKind, name, isSynced)
}

func isSynced(o *harness.Object) bool { return o.Field("status.synced").Int() == o.GetGeneration() }

// heldWidget makes a Widget, and waits for our finalizer.
func heldWidget(e *harness.Env, name, body string) *harness.Object {
	e.T.Helper()
	e.Make(widgetKind, name, body)
	return e.Await(widgetKind, name, harness.Holds(ourFinalizer))
}

func labelledMap(e *harness.Env, name, widget string) *harness.Object {
	e.T.Helper()
	return e.Make(mapKind, name, fmt.Sprintf(`metadata: {labels: {%s: %s}}`, linkLabel, widget))
}

func withFinalizers(finalizers ...string) string {
	return "metadata: {finalizers: [" + strings.Join(finalizers, ", ") + "]}"
}

func ownerRefTo(owner *harness.Object) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, name: %s, uid: "%s"}`, owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

// replaceWith deletes an object at once, whatever its finalizers, and makes a namesake.
func replaceWith(e *harness.Env, kind harness.Kind, name, body string) *harness.Object {
	e.T.Helper()
	e.Patch(kind, name, `metadata: {finalizers: null}`)
	e.Delete(kind, name)
	e.AwaitGone(kind, name)
	return e.Make(kind, name, body)
}

var pokeCount atomic.Int64

// pokeWidget annotates a Widget, which leaves its generation alone. The condition that it returns
// is met by a request that shows the annotation.
func pokeWidget(e *harness.Env, name string) func(harness.Call) bool {
	e.T.Helper()
	poke := strconv.FormatInt(pokeCount.Add(1), 10)
	e.Patch(widgetKind, name, fmt.Sprintf(`metadata: {annotations: {poke: "%s"}}`, poke))
	return func(c harness.Call) bool { return c.GetParent().GetAnnotations()["poke"] == poke }
}

// showing is met by a request whose relation holds exactly these names, in this order.
func showing(relation string, names ...string) func(harness.Call) bool {
	return func(c harness.Call) bool { return slices.Equal(c.Names(relation), names) }
}

func arrivedAfter(moment time.Time) func(harness.Call) bool {
	return func(c harness.Call) bool { return c.Arrived.After(moment) }
}

func staysAlive(e *harness.Env, kind harness.Kind, names ...string) {
	e.T.Helper()
	e.Consistently(quietSpell, fmt.Sprintf("%s %v is not deleted", kind.Kind, names), func() bool {
		return !slices.ContainsFunc(names, func(name string) bool { return !e.Alive(kind, name) })
	})
}

func staysAbsent(e *harness.Env, kind harness.Kind, name string) {
	e.T.Helper()
	e.Consistently(quietSpell, kind.Kind+" "+name+" does not exist", func() bool { return e.Get(kind, name) == nil })
}

func staysHeld(e *harness.Env, name string) {
	e.T.Helper()
	e.Consistently(quietSpell, name+" keeps our finalizer", func() bool { return e.Get(widgetKind, name).HasFinalizer(ourFinalizer) })
}

func staysUnasked(e *harness.Env, rig *harness.Rig, phase pb.Phase, name string) {
	e.T.Helper()
	e.Consistently(quietSpell, phase.String()+" is not asked about "+name, func() bool { return len(rig.Handler.Calls(phase, name)) == 0 })
}

func wantNoRequests(e *harness.Env, rig *harness.Rig, match harness.Match) {
	e.T.Helper()
	if requests := rig.Proxy.Requests(match); len(requests) > 0 {
		e.T.Fatalf("the shim must not have sent:\n%s", requests)
	}
}

func wantFinalizers(e *harness.Env, name string, want ...string) {
	e.T.Helper()
	got := e.Await(widgetKind, name).GetFinalizers()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		e.T.Errorf("%s has the finalizers %q, want %q", name, got, want)
	}
}

func inspectorOf(e *harness.Env, shim *harness.Shim) pb.InspectServiceClient {
	e.T.Helper()
	conn, err := grpc.NewClient("passthrough:///"+shim.InspectAddress(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	harness.Must(e.T, err)
	e.T.Cleanup(func() { _ = conn.Close() })
	return pb.NewInspectServiceClient(conn)
}

// unaryOnlyService hides a service's stream.
type unaryOnlyService struct{ pb.HandlerServiceServer }

func (unaryOnlyService) ReconcileStream(pb.HandlerService_ReconcileStreamServer) error {
	return status.Error(codes.Unimplemented, "no stream here")
}
