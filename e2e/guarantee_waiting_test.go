package e2e

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

func TestD6WaitingDeletionSaysWhatFor(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		cause pb.Wait_Cause
		says  []string
		// block runs before the deletion of the Widget "w", which has the child "precious".
		block func(*harness.Env, *harness.Rig)
	}{
		"referrer": {pb.Wait_CAUSE_REFERRER, []string{"Gadget", "last-user"}, func(e *harness.Env, _ *harness.Rig) {
			e.Make(gadgetKind, "last-user", `spec: {widget: w}`)
		}},
		"finalizer of a child": {pb.Wait_CAUSE_CHILD, []string{"precious", foreignFinalizer}, func(e *harness.Env, _ *harness.Rig) {
			e.AddFinalizer(mapKind, "precious", foreignFinalizer)
		}},
		"denied request": {pb.Wait_CAUSE_FAILURE, []string{"precious", "policy says no"}, func(_ *harness.Env, rig *harness.Rig) {
			rig.Proxy.Intercept(mapDeletes, func(x *harness.Exchange) { x.Answer(http.StatusForbidden, "policy says no") })
		}},
		"deadline": {pb.Wait_CAUSE_GRACE_PERIOD, []string{"precious", "grace period"}, func(e *harness.Env, _ *harness.Rig) {
			e.Patch(widgetKind, "w", `spec: {delay: 1h}`)
		}},
		"reason of the handler": {pb.Wait_CAUSE_HANDLER, []string{"the backup is still running"}, func(e *harness.Env, _ *harness.Rig) {
			e.Patch(widgetKind, "w", `spec: {value: busy}`)
		}},
		"failing handler": {pb.Wait_CAUSE_FAILURE, []string{"the vault is sealed"}, func(e *harness.Env, _ *harness.Rig) {
			e.Patch(widgetKind, "w", `spec: {value: failing}`)
		}},
		"handler down": {pb.Wait_CAUSE_HANDLER_DOWN, []string{"handler"}, func(_ *harness.Env, rig *harness.Rig) { rig.Handler.Stop() }},
		"paused": {pb.Wait_CAUSE_PAUSED, []string{"outrigger.dev/paused"}, func(e *harness.Env, _ *harness.Rig) {
			e.Patch(widgetKind, "w", pausePatch)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			e := parallelEnv(t)
			c := trackingController(gadgetReferrers)
			c.Finalize = onlyWhen(valueIs("busy"), func(_ context.Context, _ *server.Request, d *server.Decision) error {
				d.SetReason("the backup is still running")
				return nil
			}, onlyWhen(valueIs("failing"), failWith("the vault is sealed"), finalizeMaps))
			rig := e.Run(c)
			w := syncedWidget(e, "w", `spec: {maps: [precious]}`)
			test.block(e, rig)
			e.Delete(widgetKind, "w")

			e.AwaitEvent(w, "", test.says...)
			rig.Shim.AwaitLog(append(test.says, `"controller":"widgets"`, e.Namespace+"/w")...)
			label := `cause="` + strings.ToLower(strings.TrimPrefix(test.cause.String(), "CAUSE_")) + `"`
			e.Eventually("the metric with "+label, func() bool {
				// A grace period is no cause for alarm, so it has no age.
				aging := rig.Shim.Metric("outrigger_oldest_blocked_deletion_seconds") > 0
				return rig.Shim.Metric("outrigger_blocked_deletions", label) == 1 && aging == (test.cause != pb.Wait_CAUSE_GRACE_PERIOD)
			})
			explained, err := inspectorOf(e, rig.Shim).Explain(t.Context(), &pb.ExplainRequest{Namespace: e.Namespace, Name: "w"})
			harness.Must(t, err)
			if !slices.ContainsFunc(explained.GetWaits(), func(wait *pb.Wait) bool {
				return wait.GetCause() == test.cause && strings.Contains(wait.GetMessage(), test.says[len(test.says)-1])
			}) {
				t.Errorf("want a wait for %s that says %q, got %v", test.cause, test.says, explained.GetWaits())
			}
		})
	}
}

func TestD6MetricClearsWhenTheDeletionEnds(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(trackingController(gadgetReferrers))
	syncedWidget(e, "w", "")
	e.Make(gadgetKind, "user", `spec: {widget: w}`)
	e.Delete(widgetKind, "w")
	e.Eventually("a blocked deletion", func() bool { return rig.Shim.Metric("outrigger_blocked_deletions") == 1 })
	e.Delete(gadgetKind, "user")
	e.Eventually("no blocked deletion", func() bool {
		return rig.Shim.Metric("outrigger_blocked_deletions")+rig.Shim.Metric("outrigger_oldest_blocked_deletion_seconds") == 0
	})
}

func TestD6PrunedChildThatIsHeldSaysWhatFor(t *testing.T) {
	e := parallelEnv(t)
	e.Run(trackingController())
	w := syncedWidget(e, "w", `spec: {maps: [precious]}`)
	e.AddFinalizer(mapKind, "precious", foreignFinalizer)
	e.Patch(widgetKind, "w", `spec: {maps: []}`)
	e.AwaitEvent(w, "DeletionWaiting", "precious", foreignFinalizer)
}
