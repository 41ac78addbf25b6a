package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
)

func TestFaultsDeniedDeleteIsRetriedAndReported(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController())
	pruned, finalized := syncedWidget(e, "pruned", `spec: {maps: [a]}`), syncedWidget(e, "finalized", `spec: {maps: [b, c], waves: {c: 1}}`)
	lift := faultDenyDeletes(e, "a", "b")
	e.Patch(widgetKind, "pruned", `spec: {maps: []}`)
	e.Delete(widgetKind, "finalized")

	for child, parent := range map[string]*harness.Object{"a": pruned, "b": finalized} {
		e.AwaitEvent(parent, "DeletionWaiting", "/"+child, "the auditors say no")
		e.Eventually("the DELETE to be sent again", func() bool { return len(rig.Proxy.Requests(harness.On("delete", "configmaps", child))) >= 3 })
		brakesWantNamedOnce(e, rig, parent, "WriteFailed", "the auditors say no")
	}
	if !slices.ContainsFunc(rig.Handler.Calls(harness.Finalize, "finalized"), func(c harness.Call) bool { return c.GetAttempt() > 0 && c.GetLastError() != "" }) {
		t.Error("the handler was not told of the denial")
	}
	if blocked := rig.Shim.Metric("outrigger_blocked_deletions", `cause="failure"`); blocked != 2 {
		t.Errorf("%v deletions count as blocked, want 2", blocked)
	}
	wantNoRequests(e, rig, harness.On("delete", "configmaps", "c"))

	lift()
	e.AwaitGone(mapKind, "a", "b", "c")
	e.AwaitGone(widgetKind, "finalized")
}

// faultDenyDeletes has a real admission policy protect ConfigMaps of this namespace.
func faultDenyDeletes(e *harness.Env, names ...string) (lift func()) {
	e.T.Helper()
	const admission = "admissionregistration.k8s.io/v1"
	policy := harness.Kind{APIVersion: admission, Kind: "ValidatingAdmissionPolicy"}
	binding := harness.Kind{APIVersion: admission, Kind: "ValidatingAdmissionPolicyBinding"}
	e.Make(policy, e.Namespace, fmt.Sprintf(`spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [configmaps], resourceNames: [%s]}]
  validations: [{expression: "false", message: the auditors say no}]`, e.Namespace, strings.Join(names, ", ")))
	e.Make(binding, e.Namespace, fmt.Sprintf(`spec: {policyName: %s, validationActions: [Deny]}`, e.Namespace))
	e.Eventually("the policy to take effect", func() bool {
		err := e.Resource(mapKind).Delete(context.Background(), names[0], metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), "the auditors say no")
	})
	return func() { e.Delete(binding, e.Namespace) }
}

func TestFaultsJobInATerminatingNamespaceSpinsNothing(t *testing.T) {
	t.Parallel()
	backup := func(_ context.Context, r *server.Request, d *server.Decision) error {
		if r.NamespaceTerminating && specOfWidget(r).Value != "stubborn" {
			d.Release()
			return nil
		}
		return d.Apply("jobs", r.Parent.Name, jsonMap{"spec": jsonMap{"template": jsonMap{"spec": jsonMap{
			"restartPolicy": "Never", "containers": []jsonMap{{"name": "backup", "image": "backup"}},
		}}}})
	}
	start := func(e *harness.Env, spec string) *harness.Rig {
		c := teardownController(server.TrackedLink{}, relationTo("jobs", harness.Job, server.Child, server.TrackedLink{}))
		c.Finalize = backup
		rig := e.Run(c)
		heldWidget(e, "w", spec)
		return rig
	}
	faultSideBySide(t, map[string]func(*harness.Env){
		"the handler is told": func(e *harness.Env) {
			start(e, "")
			e.Delete(harness.Namespace, e.Namespace)
			e.AwaitGone(widgetKind, "w")
		},
		"the handler is told while it waits for its Job": func(e *harness.Env) {
			start(e, "")
			e.Delete(widgetKind, "w")
			e.Await(harness.Job, "w")
			e.Delete(harness.Namespace, e.Namespace)
			e.AwaitGone(widgetKind, "w")
		},
		"a handler that insists backs off": func(e *harness.Env) {
			rig := start(e, `spec: {value: stubborn}`)
			e.Delete(harness.Namespace, e.Namespace)
			first := rig.Handler.AwaitCall(harness.Finalize, "w")
			sixth := rig.Handler.AwaitCall(harness.Finalize, "w", func(c harness.Call) bool { return c.GetAttempt() == 5 })
			if !sixth.GetNamespaceTerminating() || !strings.Contains(sixth.GetLastError(), "is being terminated") {
				e.T.Errorf("the handler was told %t and %q", sixth.GetNamespaceTerminating(), sixth.GetLastError())
			}
			if calls, took := len(rig.Handler.Calls(harness.Finalize, "w")), sixth.Arrived.Sub(first.Arrived); calls > brakesCallsAPhase || took < time.Second {
				e.T.Errorf("FINALIZE spins: %d calls, and five failures in %s", calls, took)
			}
			rig.Shim.AwaitLog("DeletionWaiting", "is being terminated")
			// The namespace refuses Events too.
			if events := rig.Proxy.Requests(harness.On("create", "events")); len(events) > brakesCallsAPhase {
				e.T.Errorf("Events spin:\n%s", events)
			}
		},
	})
}
