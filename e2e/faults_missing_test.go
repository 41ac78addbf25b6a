package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
)

// faultAwaitUnready waits until /readyz and the log each have a line with all these words.
func faultAwaitUnready(e *harness.Env, shim *harness.Shim, words ...string) {
	e.T.Helper()
	var body string
	defer func() {
		if e.T.Failed() {
			e.T.Logf("/readyz: %s", body)
		}
	}()
	e.Eventually(fmt.Sprintf("/readyz to name %q", words), func() bool {
		var code int
		code, body = shim.HTTPGet("/readyz")
		return code == http.StatusServiceUnavailable && slices.ContainsFunc(strings.Split(body, "\n"), func(line string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
		})
	})
	shim.AwaitLog(words...)
}

func faultServes(e *harness.Env, kind harness.Kind) bool {
	_, err := e.Resource(kind).List(context.Background(), metav1.ListOptions{})
	return err == nil
}

// faultBystander is a controller that needs nothing that goes missing.
var faultBystander = server.Controller{Name: "bystander", APIVersion: gadgetKind.APIVersion, Kind: gadgetKind.Kind, Sync: syncMaps}

func faultWantBystanderServed(e *harness.Env, when string) {
	e.T.Helper()
	e.Make(gadgetKind, "bystander-"+when, "")
	e.Await(gadgetKind, "bystander-"+when, isSynced)
}

// faultWantSteadyRetries watches for as long as a delay that kept doubling would take to pass 10 s.
func faultWantSteadyRetries(e *harness.Env, proxy *harness.Proxy, attempt harness.Match) {
	e.T.Helper()
	first := proxy.AwaitRequest(attempt).Arrived
	proxy.AwaitRequest(attempt.And(func(r harness.Request) bool { return r.Arrived.Sub(first) > 20*time.Second }))
	attempts := proxy.Requests(attempt)
	for i := 1; i < len(attempts); i++ {
		if gap := attempts[i].Arrived.Sub(attempts[i-1].Arrived); gap > 10*time.Second {
			e.T.Errorf("nothing was tried for %s:\n%s", gap, attempts)
		}
	}
	if len(attempts) > 30 {
		e.T.Errorf("the shim spins:\n%s", attempts)
	}
}

func faultWantNeverShownEmpty(e *harness.Env, handler *harness.Handler, parent, relation string) {
	e.T.Helper()
	for _, call := range handler.Calls(0, parent) {
		if len(call.Names(relation)) == 0 {
			e.T.Fatalf("%s was shown %s as empty", call.GetPhase(), relation)
		}
	}
}

func TestFaultsWhatIsMissingIsNamedAndAwaited(t *testing.T) {
	t.Parallel()
	faultSideBySide(t, map[string]func(*harness.Env){
		"handler":             faultMissingHandler,
		"CRD of the parent":   faultMissingParentKind,
		"CRD of a relation":   faultMissingRelatedKind,
		"permission to read":  faultMissingReadPermission,
		"permission to write": faultMissingWritePermission,
		"served version":      faultMissingVersion,
	})
}

func faultMissingHandler(e *harness.Env) {
	handler := e.Host(trackingController())
	handler.Stop()
	shim := e.StartShim(harness.ShimOptions{Handlers: []string{handler.Address, e.Host(faultBystander).Address}, NoWait: true})
	for _, name := range []string{"at-start", "later"} {
		faultAwaitUnready(e, shim, handler.Address, "no such file")
		e.Make(widgetKind, name, "")
		faultWantBystanderServed(e, name)

		handler.Restart()
		e.Await(widgetKind, name, isSynced)
		shim.AwaitReady()
		handler.Stop()
	}
}

func faultMissingParentKind(e *harness.Env) {
	kind := e.UniqueKind("Late")
	c := syncController(syncMaps)
	c.APIVersion, c.Kind = kind.APIVersion, kind.Kind
	rig := e.RunWith(e.Host(c, faultBystander), harness.ShimOptions{NoWait: true})
	faultWantSteadyRetries(e, rig.Proxy, func(r harness.Request) bool { return r.Path == "/apis/"+kind.APIVersion })
	if lines := rig.Shim.LogLines("no kind Late"); len(lines) != 1 {
		e.T.Errorf("want the kind named once, got:\n%s", strings.Join(lines, "\n"))
	}
	for _, name := range []string{"at-start", "later"} {
		if name == "later" {
			e.Delete(harness.CRDKind, kind.CRDName())
			e.AwaitGone(harness.CRDKind, kind.CRDName())
		}
		faultAwaitUnready(e, rig.Shim, "no kind Late", kind.APIVersion)
		faultWantBystanderServed(e, name)

		e.InstallCRDs(harness.CRD(kind, harness.CRDOptions{}))
		e.Make(kind, name, "")
		e.Await(kind, name, isSynced)
		rig.Shim.AwaitReady()
	}
}

func faultMissingRelatedKind(e *harness.Env) {
	kind := e.UniqueKind("Late")
	rig := e.RunWith(e.Host(trackingController(relationTo("users", kind, server.Referrer, byLabel)), faultBystander), harness.ShimOptions{NoWait: true})
	for _, name := range []string{"at-start", "later"} {
		if name == "later" {
			e.Delete(harness.CRDKind, kind.CRDName())
			e.AwaitGone(harness.CRDKind, kind.CRDName())
		}
		faultAwaitUnready(e, rig.Shim, "relation users", "no kind Late")
		e.Make(widgetKind, name, "")
		faultWantBystanderServed(e, name)
		staysUnasked(e, rig, 0, name)

		e.InstallCRDs(harness.CRD(kind, harness.CRDOptions{}))
		e.Await(widgetKind, name, isSynced)
		rig.Shim.AwaitReady()
	}
}

// faultRestrictedRig runs a shim whose verbs on ConfigMaps are those last given to grant.
func faultRestrictedRig(e *harness.Env, verbs string, controllers ...server.Controller) (rig *harness.Rig, grant func(verbs string)) {
	e.T.Helper()
	role := harness.Kind{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "Role"}
	rules := func(verbs string) string {
		return fmt.Sprintf(`rules:
- {apiGroups: [%s, events.k8s.io], resources: ["*"], verbs: ["*"]}
- {apiGroups: [""], resources: [configmaps], verbs: [%s]}`, widgetKind.Group(), verbs)
	}
	e.Make(harness.ServiceAccount, "shim", "")
	e.Make(role, "shim", rules(verbs))
	e.Make(harness.Kind{APIVersion: role.APIVersion, Kind: "RoleBinding"}, "shim",
		`{roleRef: {kind: Role, name: shim}, subjects: [{kind: ServiceAccount, name: shim, namespace: `+e.Namespace+`}]}`)
	rig = &harness.Rig{Handler: e.Host(controllers...), Proxy: harness.NewProxy(e.T, e.As("shim"))}
	rig.Shim = e.StartShim(harness.ShimOptions{Handlers: []string{rig.Handler.Address}, Kubeconfig: rig.Proxy.Kubeconfig, NoWait: true, Args: faultQuickWatches})
	return rig, func(verbs string) { e.Patch(role, "shim", rules(verbs)) }
}

func faultMissingReadPermission(e *harness.Env) {
	labelledMap(e, "precious", "w")
	w := e.Make(widgetKind, "w", `spec: {maps: [precious]}`)
	rig, grant := faultRestrictedRig(e, "delete", widgetController(byLabel), faultBystander)
	faultAwaitUnready(e, rig.Shim, "relation maps", "configmaps is forbidden", "system:serviceaccount:"+e.Namespace+":shim")
	faultWantBystanderServed(e, "at-start")
	faultWantSteadyRetries(e, rig.Proxy, harness.On("list", "configmaps"))
	grant(`"*"`)
	e.Await(widgetKind, "w", isSynced)
	rig.Shim.AwaitReady()

	grant("delete")
	faultAwaitUnready(e, rig.Shim, "relation maps", "configmaps is forbidden")
	faultWantBystanderServed(e, "later")
	e.Delete(widgetKind, "w")
	e.AwaitEvent(w, "DeletionWaiting", "configmaps is forbidden")
	staysHeld(e, "w")
	faultWantNeverShownEmpty(e, rig.Handler, "w", "maps")

	grant(`"*"`)
	e.AwaitGone(widgetKind, "w")
	e.AwaitGone(mapKind, "precious")
	rig.Shim.AwaitReady()
}

func faultMissingWritePermission(e *harness.Env) {
	rig, grant := faultRestrictedRig(e, "get, list, watch", trackingController(), faultBystander)
	w := e.Make(widgetKind, "w", `spec: {maps: [a]}`)
	e.AwaitEvent(w, "WriteFailed", "is forbidden", "configmaps")
	faultAwaitUnready(e, rig.Shim, "is forbidden", "configmaps")
	faultWantBystanderServed(e, "at-start")
	faultWantSteadyRetries(e, rig.Proxy, harness.On("create", "selfsubjectaccessreviews"))
	// The backoff after this one is at least 25 s, and the grant must not have to wait for it.
	rig.Handler.AwaitCall(harness.Sync, "w", func(c harness.Call) bool { return c.GetAttempt() >= 8 })
	grant(`"*"`)
	granted := time.Now()
	e.Await(widgetKind, "w", isSynced)
	if waited := time.Since(granted); waited > 20*time.Second {
		e.T.Errorf("the grant went unnoticed for %s", waited)
	}
	rig.Shim.AwaitReady()

	grant("get, list, watch, patch")
	reviews := e.Cluster.Client.AuthorizationV1().SubjectAccessReviews()
	e.Eventually("the permission to go", func() bool {
		review, err := reviews.Create(context.Background(), &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + e.Namespace + ":shim",
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: e.Namespace, Verb: "create", Resource: "configmaps"},
		}}, metav1.CreateOptions{})
		return err == nil && !review.Status.Allowed
	})
	e.Make(widgetKind, "later", `spec: {maps: [b]}`)
	faultAwaitUnready(e, rig.Shim, "cannot create resource", "configmaps")
	// A permission that no parent needs any more is not missed.
	e.Delete(widgetKind, "later")
	rig.Shim.AwaitReady()
}

func faultMissingVersion(e *harness.Env) {
	kind := e.NewKind("Part", harness.CRDOptions{})
	serveV1 := func(served bool) {
		const schema = `schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}`
		e.Patch(harness.CRDKind, kind.CRDName(), fmt.Sprintf(
			`spec: {versions: [{name: v1, served: %t, storage: true, %s}, {name: v2, served: true, storage: false, %[2]s}]}`, served, schema))
	}
	// Not even if_installed lets this pass for a kind without objects.
	parts := relationTo("maps", kind, server.Child, byLabel)
	parts.IfInstalled = true
	c := teardownController(byLabel)
	c.Relations = []server.Relation{parts}
	rig := e.Run(c, faultBystander)
	e.Make(kind, "precious", fmt.Sprintf(`metadata: {labels: {%s: w}}`, linkLabel))
	w := heldWidget(e, "w", "")

	serveV1(false)
	e.Eventually("v1 to go", func() bool { return !faultServes(e, kind) })
	e.Delete(widgetKind, "w")
	faultAwaitUnready(e, rig.Shim, "relation maps", "served as "+kind.Group()+"/v2")
	faultWantBystanderServed(e, "meanwhile")
	e.AwaitEvent(w, "DeletionWaiting", "served as")
	staysHeld(e, "w")
	faultWantNeverShownEmpty(e, rig.Handler, "w", "maps")

	serveV1(true)
	e.AwaitGone(widgetKind, "w")
	e.AwaitGone(kind, "precious")
	rig.Shim.AwaitReady()
}
