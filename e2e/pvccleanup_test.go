package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/e2e/internal/stories"
)

const pvcFinalizer = "mysql.presslabs.org/pvc-cleanup"

// pvcCluster makes a MysqlCluster at two replicas, with the PVCs of ordinals 0 and 1.
func pvcCluster(e *harness.Env, name, grace, finalizers string) *harness.Object {
	e.T.Helper()
	annotations := "{}"
	if grace != "" {
		annotations = fmt.Sprintf("{mysql.presslabs.org/cleanup-grace-period: %q}", grace)
	}
	e.Create(stories.MysqlClusterClaim(name, 0) + "---\n" + stories.MysqlClusterClaim(name, 1))
	return e.Make(stories.MysqlCluster, name,
		fmt.Sprintf(`{metadata: {annotations: %s, finalizers: [%s]}, spec: {replicas: 2, secretName: s}}`, annotations, finalizers))
}

func pvcOwn(e *harness.Env, kind harness.Kind, name string, cluster *harness.Object) {
	e.T.Helper()
	e.Patch(kind, name, fmt.Sprintf(`metadata: {ownerReferences: [{apiVersion: %s, kind: MysqlCluster, name: %s, uid: %q, controller: true}]}`,
		stories.MysqlCluster.APIVersion, cluster.GetName(), cluster.GetUID()))
}

func pvcAwaitMark(e *harness.Env, name string) gjson.Result {
	e.T.Helper()
	return gjson.Parse(e.Await(harness.PVC, name, stories.IsDueForCleanup).GetAnnotations()["outrigger.dev/delete-after.pvc-cleanup"])
}

func pvcWantKept(e *harness.Env, names ...string) {
	e.T.Helper()
	for _, name := range names {
		if !e.Alive(harness.PVC, name) || stories.IsDueForCleanup(e.Get(harness.PVC, name)) {
			e.T.Errorf("PVC %s should be untouched: %s", name, e.Get(harness.PVC, name))
		}
	}
}

func TestPVCCleanupAfterScaleDown(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stories.Named(t, "pvc-cleanup").Start(e, harness.ShimOptions{})
	pvcCluster(e, "unset", "", "")
	unreadable := pvcCluster(e, "unreadable", "soon", "")
	owner := pvcCluster(e, "owner", "1h", "")
	pvcOwn(e, harness.PVC, "data-owner-mysql-1", owner)
	pvcCluster(e, "db-mysql-1", "0", "")
	e.Create(stories.MysqlClusterClaim("db", 2))
	e.Make(harness.Pod, "db-mysql-1", `{metadata: {labels: {mysql.presslabs.org/cluster: db}}, spec: {containers: [{name: c, image: i}]}}`)
	pvcCluster(e, "db", "1", "")
	e.AwaitGone(harness.PVC, "data-db-mysql-2")

	for _, name := range []string{"unset", "unreadable", "owner", "db"} {
		e.Patch(stories.MysqlCluster, name, `spec: {replicas: 0}`)
	}
	e.AwaitEvent(unreadable, "InvalidGracePeriod", `"soon"`)
	e.AwaitEvent(owner, "PVCsOwnedByCluster", "keepAfterDelete")
	marked := e.Await(harness.PVC, "data-owner-mysql-1", stories.IsDueForCleanup)
	e.Consistently(1500*time.Millisecond, "a PVC in use stays, and a marked one is not written again", func() bool {
		return e.Alive(harness.PVC, "data-db-mysql-1") && e.Get(harness.PVC, marked.GetName()).GetResourceVersion() == marked.GetResourceVersion()
	})

	e.Delete(harness.Pod, "db-mysql-1")
	e.AwaitGone(harness.PVC, "data-db-mysql-1")
	pvcWantKept(e, "data-db-mysql-0", "data-db-mysql-1-mysql-0", "data-db-mysql-1-mysql-1", "data-unset-mysql-1", "data-unreadable-mysql-1")
}

// The operator's own CRD prunes the field, and the stories' one keeps it.
func TestPVCCleanupPrefersTheFieldWhereTheCRDKeepsIt(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stories.Named(t, "pvc-cleanup").Start(e, harness.ShimOptions{})
	pvcCluster(e, "db", "1h", "")
	want := time.Hour
	stored := e.Patch(stories.MysqlCluster, "db", `spec: {replicas: 1, volumeSpec: {cleanupGracePeriod: 7200}}`)
	if stored.Field("spec.volumeSpec.cleanupGracePeriod").Exists() {
		want = 2 * time.Hour
	}
	mark := pvcAwaitMark(e, "data-db-mysql-1")
	if got := mark.Get("deadline").Time().Sub(mark.Get("start").Time()); got != want {
		t.Errorf("the grace period is %s, want %s", got, want)
	}
}

func TestPVCCleanupOnDeletionWaitsForPodsThenGrace(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	shim := stories.Named(t, "pvc-cleanup").Start(e, harness.ShimOptions{})
	const operator = "mysql.presslabs.org/registered-in-orchestrator"
	cluster := pvcCluster(e, "db", "1h", pvcFinalizer+", "+operator)
	e.Create(stories.MysqlClusterStatefulSet("db"))
	pvcOwn(e, harness.StatefulSet, "db-mysql", cluster)
	e.Patch(harness.StatefulSet, "db-mysql", `metadata: {labels: null}`)
	e.Await(harness.Pod, "db-mysql-0")
	e.AddFinalizer(harness.Pod, "db-mysql-0", "example.com/slow")

	e.Delete(stories.MysqlCluster, "db")
	e.Await(stories.MysqlCluster, "db", harness.FieldIs("spec.replicas", "0"))
	e.Await(harness.StatefulSet, "db-mysql", harness.FieldIs("spec.replicas", "0"))
	e.AwaitEvent(cluster, "DeletionWaiting", "db-mysql-0")
	pvcWantKept(e, "data-db-mysql-0", "data-db-mysql-1")

	e.RemoveFinalizer(harness.Pod, "db-mysql-0", "example.com/slow")
	mark := pvcAwaitMark(e, "data-db-mysql-0")
	shim.Restart()
	shim.AwaitLog("DeletionWaiting", "data-db-mysql-0", "grace period")
	if !e.Alive(harness.PVC, "data-db-mysql-0") || !e.Get(stories.MysqlCluster, "db").HasFinalizer(pvcFinalizer) {
		t.Fatal("the grace period was cut short")
	}
	if after := pvcAwaitMark(e, "data-db-mysql-0"); after.Raw != mark.Raw {
		t.Errorf("the restart changed the grace period from %s to %s", mark, after)
	}

	e.Patch(stories.MysqlCluster, "db", `metadata: {annotations: {mysql.presslabs.org/cleanup-grace-period: "1"}}`)
	released := e.Await(stories.MysqlCluster, "db", func(o *harness.Object) bool { return !o.HasFinalizer(pvcFinalizer) })
	if left := e.List(harness.PVC, ""); len(left) > 0 || !released.HasFinalizer(operator) {
		t.Errorf("released with PVCs %v and finalizers %v", left, released.GetFinalizers())
	}
}

func TestPVCCleanupOnDeletionKeepsWhatItShould(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stories.Named(t, "pvc-cleanup").Start(e, harness.ShimOptions{})
	pvcCluster(e, "plain", "0", "")
	pvcCluster(e, "unset", "", pvcFinalizer)
	pvcCluster(e, "annotated", "0", pvcFinalizer)
	pvcOwn(e, harness.PVC, "data-annotated-mysql-0", e.Patch(stories.MysqlCluster, "annotated", `metadata: {annotations: {outrigger.dev/orphan: "true"}}`))
	e.AwaitEvent(e.Get(stories.MysqlCluster, "annotated"), "PVCsOwnedByCluster")
	pvcCluster(e, "cascade", "0", pvcFinalizer)
	unreadable := pvcCluster(e, "unreadable", "-5", pvcFinalizer)

	e.DeleteCascading(stories.MysqlCluster, "cascade", metav1.DeletePropagationOrphan)
	for _, name := range []string{"plain", "unset", "annotated", "unreadable"} {
		e.Delete(stories.MysqlCluster, name)
	}
	e.AwaitGone(stories.MysqlCluster, "plain", "unset", "annotated")
	e.Eventually("the orphaned cluster to be released", func() bool { return !e.Get(stories.MysqlCluster, "cascade").HasFinalizer(pvcFinalizer) })
	e.AwaitEvent(unreadable, "DeletionWaiting", `"-5"`)
	for _, name := range []string{"plain", "unset", "annotated", "cascade", "unreadable"} {
		pvcWantKept(e, "data-"+name+"-mysql-0", "data-"+name+"-mysql-1")
	}
	if owners := e.Get(harness.PVC, "data-annotated-mysql-0").GetOwnerReferences(); len(owners) > 0 {
		t.Errorf("the garbage collector will take an orphaned PVC, whose owners are %v", owners)
	}

	e.Patch(stories.MysqlCluster, "unreadable", `metadata: {annotations: {mysql.presslabs.org/cleanup-grace-period: "0"}}`)
	e.AwaitGone(stories.MysqlCluster, "unreadable")
	if left := e.List(harness.PVC, "mysql.presslabs.org/cluster=unreadable"); len(left) > 0 {
		t.Errorf("with the grace period mended, these are left: %v", left)
	}
}
