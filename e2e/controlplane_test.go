package e2e

import (
	"fmt"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

// Other tests show that things are not deleted, which means little unless the controllers that
// could delete them run.
func TestControlPlaneRunsItsControllers(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	kind := e.NewKind("Owner", harness.CRDOptions{})
	owner := e.Make(kind, "owner", "")
	e.Make(harness.ConfigMap, "owned", fmt.Sprintf(
		`metadata: {ownerReferences: [{apiVersion: %s, kind: Owner, name: owner, uid: "%s"}]}`, kind.APIVersion, owner.GetUID()))
	e.Delete(kind, "owner")
	e.AwaitGone(harness.ConfigMap, "owned")

	e.Make(harness.StatefulSet, "db", `
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}
  volumeClaimTemplates:
  - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	e.Await(harness.Pod, "db-0")
	e.Await(harness.PVC, "data-db-0", harness.Holds("kubernetes.io/pvc-protection"))

	e.Delete(harness.Namespace, e.Namespace)
	e.AwaitGone(harness.Namespace, e.Namespace)
}

func TestControlPlaneEnforcesRBAC(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Make(harness.ServiceAccount, "nobody", "")
	client := kubernetes.NewForConfigOrDie(e.As("nobody"))
	if _, err := client.CoreV1().Secrets(e.Namespace).List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing Secrets without a Role: %v, want Forbidden", err)
	}
}
