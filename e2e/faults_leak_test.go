package e2e

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
	"github.com/outrigger-dev/outrigger/shim"
)

// faultTroubledController gives each parent the trouble that its spec.value names.
func faultTroubledController() server.Controller {
	c := trackingController(gadgetReferrers, relationTo("secrets", harness.Secret, server.Input, server.NamedByLink{Paths: []string{"spec.value"}}))
	c.Resync = time.Hour
	c.Sync = onlyWhen(valueIs("failing"), failWith("the vault is sealed"),
		onlyWhen(valueIs("looping"), func(_ context.Context, _ *server.Request, d *server.Decision) error {
			return d.SetStatus(jsonMap{"checked": time.Now()})
		}, syncMaps))
	return c
}

// faultMakeTroubledParents leaves parents in each state for which the shim keeps something.
func faultMakeTroubledParents(e *harness.Env) (names []string) {
	e.T.Helper()
	e.Make(harness.Secret, "settled", "")
	syncedWidget(e, "settled", `spec: {value: settled, maps: [a]}`)
	e.AwaitEvent(e.Make(widgetKind, "failing", `spec: {value: failing}`), "HandlerFailed")
	e.AwaitEvent(e.Make(widgetKind, "looping", `spec: {value: looping}`), "HotLoop")
	syncedWidget(e, "graceful", `spec: {maps: [b], delay: 1h}`)
	e.AwaitEvent(e.Patch(widgetKind, "graceful", `spec: {maps: []}`), "DeletionScheduled")
	e.Make(gadgetKind, "user", `spec: {widget: blocked}`)
	blocked := syncedWidget(e, "blocked", "")
	e.Delete(widgetKind, "blocked")
	e.AwaitEvent(blocked, "DeletionWaiting")
	return []string{"settled", "failing", "looping", "graceful", "blocked"}
}

// It is not parallel, because it looks at all goroutines of this process.
func TestFaultsRunLeaksNoGoroutine(t *testing.T) {
	e := harness.New(t)
	handler := e.Host(faultTroubledController())
	before := goleak.IgnoreCurrent()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		ended <- shim.Run(ctx, shim.Options{
			Config: e.Cluster.Config, Handlers: []string{handler.Address, harness.Socket(t)}, Namespaces: []string{e.Namespace},
			InspectAddress: "127.0.0.1:0", MetricsAddress: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
		})
	}()
	faultMakeTroubledParents(e)
	changed := faultTroubledController()
	changed.Relations = changed.Relations[:1]
	handler.Serve(harness.Service(t, changed))
	e.AwaitGone(widgetKind, "blocked")

	stop()
	harness.Must(t, <-ended)
	handler.Stop()
	// goleak's own patience is too short for a loaded machine.
	defer goleak.VerifyNone(t, before)
	e.Eventually("the shim's goroutines to end", func() bool { return goleak.Find(before) == nil })
}

func TestFaultsStateOfAParentIsFreedWhenItGoes(t *testing.T) {
	e := parallelEnv(t)
	// A parent without a finalizer goes with no warning, in the middle of its backoff.
	unguarded := syncController(faultTroubledController().Sync)
	unguarded.Name, unguarded.Kind = "unguarded", gadgetKind.Kind
	rig := e.Run(faultTroubledController(), unguarded)
	names := faultMakeTroubledParents(e)
	e.AwaitEvent(e.Make(gadgetKind, "failing", `spec: {value: failing}`), "HandlerFailed")
	e.AwaitEvent(e.Make(gadgetKind, "looping", `spec: {value: looping}`), "HotLoop")
	// Enough to open the breaker.
	for _, name := range brakesNames("failing-", 20) {
		names = append(names, heldWidget(e, name, `spec: {value: failing}`).GetName())
	}
	gauges := []string{"parents", "backoff_parents", "hot_loops", "blocked_deletions", "oldest_blocked_deletion_seconds", "breaker_open"}
	for _, gauge := range gauges {
		e.Eventually(gauge+" to rise", func() bool { return rig.Shim.Metric("outrigger_"+gauge) > 0 })
	}

	for _, name := range names {
		e.Delete(widgetKind, name)
	}
	for _, name := range []string{"failing", "looping"} {
		e.Delete(gadgetKind, name)
	}
	// These two are taken from under the shim while it waits.
	e.RemoveFinalizer(widgetKind, "graceful", ourFinalizer)
	e.RemoveFinalizer(widgetKind, "blocked", ourFinalizer)
	e.Delete(gadgetKind, "user")
	e.AwaitGone(widgetKind, names...)
	for _, gauge := range append(gauges, "queue_depth") {
		e.Eventually(gauge+" to fall to 0", func() bool { return rig.Shim.Metric("outrigger_"+gauge) == 0 })
	}
}
