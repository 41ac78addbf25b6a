package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

func inputOf(name string, kind harness.Kind, link server.Link) server.Relation {
	return relationTo(name, kind, server.Input, link)
}

// awaitShown waits for a SYNC of "w" that shows these names, and that came after change began.
func awaitShown(e *harness.Env, rig *harness.Rig, change func(), relation string, names ...string) harness.Call {
	e.T.Helper()
	since := time.Now()
	change()
	return rig.Handler.AwaitCall(harness.Sync, "w", arrivedAfter(since), showing(relation, names...))
}

func TestLinksShowTheirObjectsAndTriggerTheParent(t *testing.T) {
	t.Parallel()
	fixed := func(body string) func(*harness.Object) string { return func(*harness.Object) string { return body } }
	for name, test := range map[string]struct {
		link              server.Link
		selector          string
		linked            func(parent *harness.Object) string
		unrelated, parent string
	}{
		"owner": {link: server.OwnerLink{}, linked: func(w *harness.Object) string { return "metadata: {ownerReferences: [" + ownerRefTo(w) + "]}" }},
		"label": {link: byLabel, linked: fixed(`metadata: {labels: {` + linkLabel + `: w}}`), unrelated: `metadata: {labels: {` + linkLabel + `: other}}`},
		"field": {
			link:   server.FieldLink{Paths: []string{"spec.widget", "spec.uses[*].ref.name"}},
			linked: fixed(`spec: {uses: [{ref: {name: other}}, {}, {ref: {name: w}}]}`), unrelated: `spec: {widget: other, uses: [{name: w}]}`,
		},
		"named_by": {link: server.NamedByLink{Paths: []string{"spec.needs[*]"}}, linked: fixed(""), parent: `spec: {needs: [b, a, a, missing, "not/a name"]}`},
		"all":      {link: server.AllLink{}, selector: "tier=gold", linked: fixed(`metadata: {labels: {tier: gold}}`)},
	} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			relation := inputOf("things", gadgetKind, test.link)
			relation.Selector = test.selector
			rig := e.Run(syncController(decideNothing, relation))
			w := e.Make(widgetKind, "w", test.parent)
			if _, present := rig.Handler.AwaitCall(harness.Sync, "w").GetRelated()["things"]; !present {
				t.Error("an empty relation is missing from the request")
			}
			e.Make(gadgetKind, "unrelated", test.unrelated)
			if name != "owner" {
				harness.New(t).Make(gadgetKind, "a", test.linked(w))
			}
			awaitShown(e, rig, func() { e.Make(gadgetKind, "b", test.linked(w)) }, "things", "b")
			awaitShown(e, rig, func() { e.Make(gadgetKind, "a", test.linked(w)) }, "things", "a", "b")
			e.Patch(gadgetKind, "a", `spec: {colour: red}`)
			rig.Handler.AwaitCall(harness.Sync, "w", showing("things", "a", "b"), func(c harness.Call) bool {
				return gjson.Get(c.GetRelated()["things"].GetItems()[0].GetJson(), "spec.colour").Str == "red"
			})
			awaitShown(e, rig, func() { e.Delete(gadgetKind, "b") }, "things", "a")
		})
	}
}

func TestLinkThatMovesTriggersBothParents(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(syncController(decideNothing, inputOf("things", mapKind, byLabel)))
	e.Make(widgetKind, "w", "")
	e.Make(widgetKind, "next", "")
	awaitShown(e, rig, func() { labelledMap(e, "thing", "w") }, "things", "thing")
	awaitShown(e, rig, func() { e.Patch(mapKind, "thing", `metadata: {labels: {`+linkLabel+`: next}}`) }, "things")
	rig.Handler.AwaitCall(harness.Sync, "next", showing("things", "thing"))
}

func TestLinksLeaveTheNamespaceWhereTheySaySo(t *testing.T) {
	e := parallelEnv(t)
	far, kind := harness.New(t), e.NewKind("Far", harness.CRDOptions{})
	rig := e.Run(syncController(decideNothing,
		inputOf("label", kind, server.LabelLink{Key: linkLabel, NamespaceKey: "example.com/namespace"}),
		inputOf("field", kind, server.FieldLink{Paths: []string{"spec.name"}, NamespacePath: "spec.namespace"}),
		inputOf("fixed", kind, server.NamedByLink{Paths: []string{"spec.name"}, Namespace: far.Namespace}),
		inputOf("path", kind, server.NamedByLink{Paths: []string{"spec.name"}, NamespacePath: "spec.namespace"}),
		inputOf("all", kind, server.AllLink{AnyNamespace: true})))
	const body = `{metadata: {labels: {%s: w, example.com/namespace: %s}}, spec: {name: w, namespace: %[2]s}}`
	far.Make(kind, "ours", fmt.Sprintf(body, linkLabel, e.Namespace))
	far.Make(kind, "theirs", fmt.Sprintf(body, linkLabel, far.Namespace))
	e.Make(widgetKind, "w", `spec: {name: ours, namespace: `+far.Namespace+`}`)
	rig.Handler.AwaitCall(harness.Sync, "w",
		showing("label", "ours"), showing("field", "ours"), showing("fixed", "ours"), showing("path", "ours"), showing("all", "ours", "theirs"))
}

func TestNamedByFollowsAnotherRelationAndCachesNoSecretWhole(t *testing.T) {
	e := parallelEnv(t)
	e.Make(harness.Secret, "first", `stringData: {key: one}`)
	e.Make(harness.Secret, "second", `stringData: {key: two}`)
	e.Make(gadgetKind, "g", `spec: {secret: first}`)
	rig := e.Run(syncController(decideNothing,
		inputOf("gadget", gadgetKind, server.NamedByLink{Paths: []string{"spec.gadget"}}),
		inputOf("secret", harness.Secret, server.NamedByLink{Relation: "gadget", Paths: []string{"spec.secret"}})))
	call := awaitShown(e, rig, func() { e.Make(widgetKind, "w", `spec: {gadget: g}`) }, "secret", "first")
	if got := gjson.Get(call.GetRelated()["secret"].GetItems()[0].GetJson(), "data.key").Str; got != "b25l" {
		t.Errorf("the handler was shown the data %q", got)
	}
	rig.Handler.AwaitCall(harness.Sync, "w", pokeWidget(e, "w"))
	if reads := rig.Proxy.Requests(harness.On("get", "secrets")); len(reads) != 1 {
		t.Errorf("want one read for one version of one Secret, got:\n%s", reads)
	}
	awaitShown(e, rig, func() { e.Patch(gadgetKind, "g", `spec: {secret: second}`) }, "secret", "second")
	awaitShown(e, rig, func() { e.Delete(harness.Secret, "second") }, "secret")
	wantNoRequests(e, rig, func(r harness.Request) bool {
		return r.Resource == "secrets" && r.Verb != "get" && !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
	})
}

func TestShimLinksTheChildrenThatItCreates(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		link     server.Link
		isLinked func(child, parent *harness.Object) bool
	}{
		"tracked": {server.TrackedLink{}, func(child, parent *harness.Object) bool {
			return child.GetLabels()[parentUIDLabel] == string(parent.GetUID()) && len(child.GetOwnerReferences()) == 0
		}},
		"owner": {server.OwnerLink{}, func(child, parent *harness.Object) bool { return metav1.IsControlledBy(child, parent) }},
		"label": {byLabel, func(child, _ *harness.Object) bool { return child.GetLabels()[linkLabel] == "w" }},
		"field": {server.FieldLink{Paths: []string{"data.parent"}}, func(child, _ *harness.Object) bool { return child.Field("data.parent").Str == "w" }},
	} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			rig := e.Run(widgetController(test.link))
			w := syncedWidget(e, "w", `spec: {maps: [a]}`)
			if child := e.Get(mapKind, "a"); !test.isLinked(child, w) {
				t.Errorf("the child is not linked: %s", child)
			}
			e.Delete(widgetKind, "w")
			e.AwaitGone(widgetKind, "w")
			rig.Proxy.AwaitRequest(mapDeletes.And(harness.Request.Succeeded))
		})
	}
}

func TestTrackedChildrenAreWatchedByLabelAndFitLongNames(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	long := strings.Repeat("w", 253)
	syncedWidget(e, long, `spec: {maps: [`+long+`]}`)
	e.Delete(widgetKind, long)
	e.AwaitGone(mapKind, long)
	wantNoRequests(e, rig, func(r harness.Request) bool {
		return r.Resource == "configmaps" && r.Name == "" && r.Query.Get("labelSelector") == ""
	})
}

func TestInputDoesNotHoldADeletion(t *testing.T) {
	e := parallelEnv(t)
	e.Run(trackingController(inputOf("inputs", gadgetKind, gadgetReferrers.Link)))
	input := e.Make(gadgetKind, "input", `spec: {widget: w}`)
	syncedWidget(e, "w", "")
	e.Delete(widgetKind, "w")
	e.AwaitGone(widgetKind, "w")
	staysUnwritten(e, gadgetKind, input)
}

func TestBuiltInKindAsParent(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController()
	c.APIVersion, c.Kind, c.Prune = "v1", "Service", nil
	c.Sync = func(_ context.Context, r *server.Request, d *server.Decision) error {
		d.SetCondition(server.Condition{Type: "Mapped", Status: "True", Reason: "Done"})
		return d.Apply("maps", r.Parent.Name, nil)
	}
	e.Run(c)
	e.Make(harness.KubeService, "web", `spec: {ports: [{port: 80}]}`)
	e.Await(harness.KubeService, "web", harness.Holds(ourFinalizer), harness.FieldIs("status.conditions.0.type", "Mapped"))
	e.Await(mapKind, "web")
	e.Delete(harness.KubeService, "web")
	e.AwaitGone(harness.KubeService, "web")
	staysAbsent(e, mapKind, "web")
}

func TestClusterScopedParentAndChildren(t *testing.T) {
	e := parallelEnv(t)
	kind := e.NewKind("Tenant", harness.CRDOptions{ClusterScoped: true})
	roles := harness.Kind{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole"}
	c := widgetController(server.TrackedLink{AnyNamespace: true}, relationTo("roles", roles, server.Child, server.TrackedLink{AnyNamespace: true}))
	c.Name, c.APIVersion, c.Kind, c.Prune = "tenants", kind.APIVersion, kind.Kind, nil
	c.Sync = func(_ context.Context, _ *server.Request, d *server.Decision) error {
		d.Event("Welcome", "a tenant moved in")
		_ = d.Apply("roles", e.Namespace, nil)
		_ = d.Apply("maps", "a", jsonMap{"metadata": jsonMap{"namespace": e.Namespace}})
		return d.SetStatus(jsonMap{"synced": 1})
	}
	c.Finalize = func(ctx context.Context, r *server.Request, d *server.Decision) error {
		d.Delete(r.Related("roles"), server.Wave(1))
		return finalizeMaps(ctx, r, d)
	}
	e.RunWith(e.Host(c), harness.ShimOptions{AllNamespaces: true})
	e.Make(kind, "tenant", "")
	e.AwaitEvent(e.Await(kind, "tenant", isSynced), "Welcome")
	e.Await(roles, e.Namespace)
	e.Await(mapKind, "a")
	e.Delete(kind, "tenant")
	e.AwaitGone(kind, "tenant")
	if e.Get(roles, e.Namespace) != nil || e.Get(mapKind, "a") != nil {
		t.Error("a child outlived its parent")
	}
}

func TestIfInstalledShowsAMissingKindAsEmpty(t *testing.T) {
	e := parallelEnv(t)
	kind := e.UniqueKind("Optional")
	optional := relationTo("optional", kind, server.Referrer, gadgetReferrers.Link)
	optional.IfInstalled = true
	rig := e.Run(trackingController(optional))
	syncedWidget(e, "early", "")
	e.Delete(widgetKind, "early")
	e.AwaitGone(widgetKind, "early")

	syncedWidget(e, "w", "")
	e.InstallCRDs(harness.CRD(kind, harness.CRDOptions{}))
	awaitShown(e, rig, func() { e.Make(kind, "user", `spec: {widget: w}`) }, "optional", "user")
}

func TestMetadataOnlyShowsNoBodies(t *testing.T) {
	e := parallelEnv(t)
	things := inputOf("things", gadgetKind, server.AllLink{})
	things.MetadataOnly = true
	c := syncController(decideNothing, things)
	c.MetadataOnly = true
	rig := e.Run(c)
	const body = `{metadata: {labels: {tier: gold}}, spec: {bulk: data}}`
	e.Make(gadgetKind, "g", body)
	call := awaitShown(e, rig, func() { e.Make(widgetKind, "w", body) }, "things", "g")
	for kind, object := range map[string]*pb.KubeObject{"Widget": call.GetParent(), "Gadget": call.GetRelated()["things"].GetItems()[0]} {
		if object.GetKind() != kind || gjson.Get(object.GetJson(), "kind").Str != kind || object.GetLabels()["tier"] != "gold" || strings.Contains(object.GetJson(), "bulk") {
			t.Errorf("want the metadata of a %s, got %v", kind, object)
		}
	}
	wantNoRequests(e, rig, func(r harness.Request) bool {
		return r.Verb == "watch" && r.Group == widgetKind.Group() && !strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
	})
}

func TestSelectorAndNamespacePickTheParents(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController()
	c.Selector = "managed=yes"
	rig := e.Run(c)
	const managed = `metadata: {labels: {managed: "yes"}}`
	harness.New(t).Make(widgetKind, "elsewhere", managed)
	unselected := e.Make(widgetKind, "later", "")
	syncedWidget(e, "w", managed)
	staysUnwritten(e, widgetKind, unselected)
	if len(rig.Handler.Calls(0, "")) != len(rig.Handler.Calls(0, "w")) {
		t.Error("the handler was asked about a parent that is not its own")
	}
	e.Patch(widgetKind, "later", managed)
	e.Await(widgetKind, "later", isSynced)
}
