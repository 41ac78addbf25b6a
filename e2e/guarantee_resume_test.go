package e2e

import (
	"context"
	"testing"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
)

// The receipt is unlinked before the release. After a crash between the two, FINALIZE no longer sees
// it and applies it again, which must not pass for theft.
func TestD2ReleaseResumesAfterWhatFinalizeMadeWasUnlinked(t *testing.T) {
	e := parallelEnv(t)
	c := trackingController()
	c.Finalize = func(_ context.Context, r *server.Request, d *server.Decision) error {
		if r.Find("maps", "receipt") != nil {
			d.Release()
		}
		return d.Apply("maps", "receipt", jsonMap{"data": jsonMap{"of": r.Parent.Name}})
	}
	rig := e.Run(c)
	w := syncedWidget(e, "w", "")
	release := harness.On("patch", "widgets")
	allow := rig.Proxy.Intercept(release, func(x *harness.Exchange) {
		rig.Shim.Kill()
		x.Drop()
	})
	e.Delete(widgetKind, "w")
	e.Eventually("the shim is killed at the release", func() bool { return !rig.Shim.Running() })
	receipt := e.Get(mapKind, "receipt")
	allow()
	rig.Shim.Restart()
	e.AwaitGone(widgetKind, "w")
	if after := e.Get(mapKind, "receipt"); after.GetUID() != receipt.GetUID() || after.GetLabels()[parentUIDLabel] != "" {
		t.Errorf("want the same receipt, unlinked; got %s", after)
	}
	if warnings := e.Events(w, "NotOurs"); len(warnings) > 0 {
		t.Errorf("the parent's own receipt passed for somebody else's: %v", warnings)
	}
}
