package e2e

import (
	"testing"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

func TestF5WaitsForReferrersAndIgnoresWhatCameLater(t *testing.T) {
	e := parallelEnv(t)
	rig := e.Run(teardownController(byLabel, gadgetReferrers))
	e.Make(gadgetKind, "user", `spec: {widget: w}`)
	labelledMap(e, "child", "w")
	beatFinalizer(e, rig, "", nil, nil)
	// This comes a second after the deletion, which is enough for a creation time to tell.
	rig.Shim.AwaitLog("DeletionWaiting", "Gadget", "user")
	labelledMap(e, "later", "w")
	if calls := rig.Handler.Calls(harness.Finalize, "w"); len(calls) > 0 {
		t.Fatalf("FINALIZE was asked in spite of a referrer: %v", calls)
	}
	e.Delete(gadgetKind, "user")
	e.AwaitGone(mapKind, "child")
	staysAlive(e, mapKind, "later")
}
