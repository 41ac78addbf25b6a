package e2e

import (
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

// A fault that the proxy failed to inject would let other tests pass for nothing.
func TestProxyInjectsItsFaults(t *testing.T) {
	e := parallelEnv(t)
	proxy := e.NewProxy()
	config, err := clientcmd.BuildConfigFromFlags("", proxy.Kubeconfig)
	harness.Must(t, err)
	client := dynamic.NewForConfigOrDie(config).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(e.Namespace)
	stream, err := client.Watch(t.Context(), metav1.ListOptions{ResourceVersion: "0"})
	harness.Must(t, err)
	defer stream.Stop()
	expect := func(want watch.EventType, within time.Duration) {
		t.Helper()
		var got watch.Event
		select {
		case got = <-stream.ResultChan():
		case <-time.After(within):
		}
		if got.Type != want {
			t.Fatalf("the watch gave %q, want %q", got.Type, want)
		}
	}

	resume := proxy.PauseWatches(harness.On("watch", "configmaps"))
	e.Make(mapKind, "a", "")
	expect("", quietSpell)
	resume()
	expect(watch.Added, harness.Patience)

	remove := proxy.Intercept(mapDeletes, func(x *harness.Exchange) { x.Answer(http.StatusForbidden, "no") })
	if err := client.Delete(t.Context(), "a", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) || !e.Alive(mapKind, "a") {
		t.Fatalf("an answered DELETE gave %v", err)
	}
	remove()

	proxy.SilenceWatches(nil)
	proxy.Intercept(mapDeletes, func(x *harness.Exchange) { x.Forward(); x.Drop() })
	if err := client.Delete(t.Context(), "a", metav1.DeleteOptions{}); err == nil || e.Alive(mapKind, "a") {
		t.Fatalf("a DELETE whose reply was lost gave %v", err)
	}
	expect("", quietSpell)
	proxy.ExpireWatches(nil)
	expect(watch.Error, harness.Patience)
}
