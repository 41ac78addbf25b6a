package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/e2e/internal/stories"
)

func rulesStart(e *harness.Env, path string, options harness.ShimOptions) *harness.Shim {
	options.Handlers = []string{e.StartHandlers("--rules", path).Address}
	return e.StartShim(options)
}

func rulesExample(name string) string {
	return filepath.Join(harness.Root(), "handlers", "rules", "examples", name+".yaml")
}

// rulesMarked is a condition: the rule has scheduled the object's deletion.
func rulesMarked(rule string) func(*harness.Object) bool {
	return func(o *harness.Object) bool {
		return o != nil && o.GetAnnotations()["outrigger.dev/delete-after."+rule] != ""
	}
}

func rulesUnmarked(rule string) func(*harness.Object) bool {
	return func(o *harness.Object) bool { return o != nil && !rulesMarked(rule)(o) }
}

func rulesRequireAlive(e *harness.Env, kind harness.Kind, names ...string) {
	e.T.Helper()
	for _, name := range names {
		if !e.Alive(kind, name) {
			e.T.Fatalf("%s %s was deleted", kind.Kind, name)
		}
	}
}

func TestRulesPlaylistExample(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stories.Named(t, "playlist").Install(e)
	playlist := harness.Kind{APIVersion: "playlist.grafana.app/v0alpha1", Kind: "Playlist"}
	for _, name := range []string{"live", "stuck"} {
		e.Make(playlist, name, `spec: {title: t, interval: 5m, items: []}`)
		e.AddFinalizer(playlist, name, "playlist-playlists-finalizer")
	}
	e.Delete(playlist, "stuck")

	rulesStart(e, rulesExample("playlist"), harness.ShimOptions{})
	e.AwaitGone(playlist, "stuck")
	if got := e.Await(playlist, "live", harness.Holds("playlist.grafana.app/finalizer")).GetFinalizers(); len(got) != 1 {
		t.Errorf("the finalizers are %v", got)
	}
	e.Delete(playlist, "live")
	e.AwaitGone(playlist, "live")
}

func TestRulesK8ssandraExample(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stories.Named(t, "k8ssandra").Install(e)
	cluster := harness.Kind{APIVersion: "k8ssandra.io/v1alpha1", Kind: "K8ssandraCluster"}
	stargate := harness.Kind{APIVersion: "stargate.k8ssandra.io/v1alpha1", Kind: "Stargate"}
	reaper := harness.Kind{APIVersion: "reaper.k8ssandra.io/v1alpha1", Kind: "Reaper"}
	e.Make(cluster, "c", `spec:
  stargate: {size: 1}
  reaper: {heapSize: 256Mi}
  cassandra:
    datacenters: [{metadata: {name: dc1}, size: 1}, {metadata: {name: dc2}, size: 1, stargate: {size: 1}}]`)
	component := func(kind harness.Kind, name, owner, spec string) {
		e.Create(fmt.Sprintf(`{apiVersion: %s, kind: %s, spec: {%s},
  metadata: {name: %s, labels: {k8ssandra.io/cluster-name: %s, k8ssandra.io/cluster-namespace: %s}}}`,
			kind.APIVersion, kind.Kind, spec, name, owner, e.Namespace))
	}
	component(stargate, "s1", "c", "size: 1, datacenterRef: {name: dc1}")
	component(stargate, "s2", "c", "size: 1, datacenterRef: {name: dc2}")
	component(stargate, "foreign", "other", "size: 1, datacenterRef: {name: dc1}")
	component(reaper, "r", "c", "datacenterRef: {name: dc1}")
	rulesStart(e, rulesExample("k8ssandra"), harness.ShimOptions{})

	e.Patch(cluster, "c", `spec: {stargate: null}`)
	e.AwaitGone(stargate, "s1")
	rulesRequireAlive(e, reaper, "r")
	e.Patch(cluster, "c", `spec: {reaper: null}`)
	e.AwaitGone(reaper, "r")
	rulesRequireAlive(e, stargate, "s2", "foreign")
}

func TestRulesMySQLExample(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	stories.Named(t, "mysql").Install(e)
	kind := func(name string) harness.Kind {
		return harness.Kind{APIVersion: "mysql.nakamasato.com/v1alpha1", Kind: name}
	}
	rulesStart(e, rulesExample("mysql"), harness.ShimOptions{})
	mysql := e.Make(kind("MySQL"), "main", `spec: {host: localhost, adminUser: {name: root, type: raw}, adminPassword: {name: example, type: raw}}`)
	e.Make(kind("MySQLUser"), "app-user", `spec: {mysqlName: main}`)
	e.Make(kind("MySQLUser"), "elsewhere", `spec: {mysqlName: other}`)
	e.Make(kind("MySQLDB"), "app-db", `spec: {mysqlName: main, dbName: app}`)
	e.Await(kind("MySQL"), "main", harness.Holds("example.com/mysql-in-use"))

	e.Delete(kind("MySQL"), "main")
	e.AwaitEvent(mysql, "DeletionWaiting", "app-user", "app-db")
	e.Delete(kind("MySQLUser"), "app-user")
	e.Consistently(500*time.Millisecond, "the database holds the MySQL", func() bool { return e.Get(kind("MySQL"), "main") != nil })
	e.Delete(kind("MySQLDB"), "app-db")
	e.AwaitGone(kind("MySQL"), "main")
}

// rulesStatefulSet has three replicas, and gives its Pods and PVCs the label.
func rulesStatefulSet(name, label, metadata string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: StatefulSet
metadata: {name: %s, %s}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {%s}}
  template:
    metadata: {labels: {%[3]s}}
    spec: {containers: [{name: main, image: example.com/db}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`, name, metadata, label)
}

func rulesAwaitPods(e *harness.Env, statefulSet string) {
	for n := range 3 {
		e.Await(harness.Pod, fmt.Sprint(statefulSet, "-", n))
	}
}

func rulesClaim(name, label string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, labels: {%s}},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, label)
}

func TestRulesPVCCleanupExample(t *testing.T) {
	t.Parallel()
	const rule, label = "pvc-cleanup-rules", "mysql.presslabs.org/cluster: db"
	e := harness.New(t)
	stories.Named(t, "pvc-cleanup").Install(e)
	kind := harness.Kind{APIVersion: "mysql.presslabs.org/v1alpha1", Kind: "MysqlCluster"}
	setGrace := func(grace string) {
		e.Patch(kind, "db", fmt.Sprintf(`metadata: {annotations: {mysql.presslabs.org/cleanup-grace-period: %q}}`, grace))
	}
	// The test stands in for the operator, which copies the count to the StatefulSet.
	scale := func(replicas int) {
		e.Patch(kind, "db", fmt.Sprintf(`spec: {replicas: %d}`, replicas))
		e.Patch(harness.StatefulSet, "db-mysql", fmt.Sprintf(`spec: {replicas: %d}`, replicas))
	}
	cluster := e.Make(kind, "db", `spec: {replicas: 3, secretName: s}`)
	e.Create(rulesStatefulSet("db-mysql", label,
		fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: db, uid: %s}]", kind.APIVersion, kind.Kind, cluster.GetUID())))
	e.Create(rulesClaim("backup-db-mysql-2", label))
	rulesAwaitPods(e, "db-mysql")
	proxy := e.NewProxy()
	rulesStart(e, rulesExample("pvc-cleanup"), harness.ShimOptions{Kubeconfig: proxy.Kubeconfig})

	setGrace("1h")
	scale(2)
	e.Await(harness.PVC, "data-db-mysql-2", rulesMarked(rule))
	setGrace("soon")
	e.AwaitEvent(cluster, "RuleFailed", "pvc-cleanup.yaml:", `"soon"`)
	e.Await(harness.PVC, "data-db-mysql-2", rulesUnmarked(rule))
	rulesRequireAlive(e, harness.PVC, "data-db-mysql-2")
	setGrace("1")
	e.AwaitGone(harness.PVC, "data-db-mysql-2")

	e.AddFinalizer(kind, "db", "mysql.presslabs.org/pvc-cleanup")
	e.AddFinalizer(harness.Pod, "db-mysql-0", "example.com/slow")
	e.Delete(kind, "db")
	e.Await(kind, "db", harness.FieldIs("spec.replicas", "0"))
	e.Await(harness.StatefulSet, "db-mysql", harness.FieldIs("spec.replicas", "0"))
	e.AwaitEvent(cluster, "DeletionWaiting", "shutting down", "db-mysql-0")
	rulesRequireAlive(e, harness.PVC, "data-db-mysql-0", "data-db-mysql-1")
	e.RemoveFinalizer(harness.Pod, "db-mysql-0", "example.com/slow")
	e.AwaitGone(kind, "db")
	if left := e.List(harness.PVC, ""); len(left) != 1 || left[0].GetName() != "backup-db-mysql-2" {
		t.Errorf("the cluster left %v", left)
	}
	// The rule repeats its patches on every pass, which must cost nothing.
	if patches := proxy.Requests(harness.On("patch", "statefulsets").And(harness.Request.Succeeded)); len(patches) != 1 {
		t.Errorf("the StatefulSet was patched like this:\n%v", patches)
	}
}

func TestRulesStatefulSetExample(t *testing.T) {
	t.Parallel()
	const rule, optIn = "statefulset-pvcs", `labels: {example.com/pvc-cleanup: "true"}`
	e := harness.New(t)
	rulesStart(e, rulesExample(rule), harness.ShimOptions{})
	for _, name := range []string{"web", "kept"} {
		e.Create(rulesStatefulSet(name, "app: "+name, optIn))
		e.Await(harness.StatefulSet, name, harness.Holds("example.com/pvc-cleanup"))
		rulesAwaitPods(e, name)
	}
	e.Create(rulesClaim("uploads", "app: web"))
	setGrace := func(name string) {
		e.Patch(harness.StatefulSet, name, `metadata: {annotations: {example.com/pvc-grace-period: 1s}}`)
	}

	e.Patch(harness.StatefulSet, "web", `spec: {replicas: 2}`)
	e.Await(harness.PVC, "data-web-2", rulesMarked(rule))
	e.Patch(harness.StatefulSet, "web", `spec: {replicas: 3}`)
	e.Await(harness.PVC, "data-web-2", rulesUnmarked(rule))
	rulesRequireAlive(e, harness.PVC, "data-web-2")
	setGrace("web")
	e.Patch(harness.StatefulSet, "web", `spec: {replicas: 2}`)
	e.AwaitGone(harness.PVC, "data-web-2")

	setGrace("kept")
	e.Patch(harness.StatefulSet, "kept", `metadata: {annotations: {outrigger.dev/orphan: "true"}}`)
	e.DeleteCascading(harness.StatefulSet, "kept", metav1.DeletePropagationBackground)
	e.AwaitGone(harness.StatefulSet, "kept")

	e.AddFinalizer(harness.Pod, "web-0", "example.com/slow")
	web := e.Get(harness.StatefulSet, "web")
	e.Delete(harness.StatefulSet, "web")
	e.AwaitEvent(web, "DeletionWaiting", "web-0")
	e.Await(harness.PVC, "data-web-1", rulesUnmarked(rule))
	rulesRequireAlive(e, harness.PVC, "data-web-0", "data-web-1")
	e.RemoveFinalizer(harness.Pod, "web-0", "example.com/slow")
	e.AwaitGone(harness.StatefulSet, "web")
	if left := e.List(harness.PVC, "app=web"); len(left) != 1 || left[0].GetName() != "uploads" {
		t.Errorf("the StatefulSet left %v", left)
	}
	rulesRequireAlive(e, harness.PVC, "data-kept-0", "data-kept-1", "data-kept-2")
}

const rulesForWidgets = `version: 1
name: widgets
parent: {apiVersion: %s, kind: Widget}
finalizers: [{name: example.com/widgets}]
blockers:
  - {when: has(parent.spec.locked), reason: the widget is locked}
children:
  secrets:
    apiVersion: v1
    kind: Secret
    link: {label: widget}
    prune: parent.spec.id == 9007199254740993 && child.metadata.name == 'exact'
    finalize: parent.spec.byValue[child.data.key]
`

func rulesWidgets(e *harness.Env, options harness.ShimOptions) *harness.Shim {
	return rulesStart(e, harness.WriteFile(e.T, "widgets.yaml", fmt.Sprintf(rulesForWidgets, harness.Widget.APIVersion)), options)
}

func rulesSecret(name, value string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: %s, labels: {widget: w}}, data: {key: %s}}`, name, value)
}

func TestRulesThatFailHoldTheDeletion(t *testing.T) {
	t.Parallel()
	const known, unknown = "a25vd24tdmFsdWVz", "dW5rbm93bi12YWx1ZQ=="
	e := harness.New(t)
	shim := rulesWidgets(e, harness.ShimOptions{})
	w := e.Make(harness.Widget, "w", `spec: {id: 9007199254740993, locked: true, byValue: {`+known+`: true}}`)
	e.Create(rulesSecret("a", known) + "\n---\n" + rulesSecret("b", unknown) + "\n---\n" + rulesSecret("exact", known))
	e.AwaitGone(harness.Secret, "exact")
	e.Await(harness.Widget, "w", harness.Holds("example.com/widgets"))

	e.Delete(harness.Widget, "w")
	e.AwaitEvent(w, "DeletionWaiting", "the widget is locked")
	e.Patch(harness.Widget, "w", `spec: {locked: null}`)
	event := e.AwaitEvent(w, "RuleFailed", "widgets.yaml:13: children.secrets.finalize", "Secret b")
	e.AwaitEvent(w, "DeletionWaiting", "widgets.yaml:13")
	rulesRequireAlive(e, harness.Secret, "a", "b")
	if strings.Contains(event.Message+shim.Logs(), unknown) {
		t.Error("the Event or the log quotes the Secret")
	}

	e.Patch(harness.Secret, "b", `data: {key: `+known+`}`)
	e.AwaitGone(harness.Widget, "w")
	if left := e.List(harness.Secret, "widget"); len(left) > 0 {
		t.Errorf("the widget left %v", left)
	}
}

func TestRulesAnswerADryRun(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Make(harness.Widget, "w", `spec: {id: 1, byValue: {YWJj: true}}`)
	e.Create(rulesSecret("doomed", "YWJj"))
	e.AddFinalizer(harness.Widget, "w", "example.com/widgets")
	e.Delete(harness.Widget, "w")
	proxy := e.NewProxy()
	shim := rulesWidgets(e, harness.ShimOptions{Kubeconfig: proxy.Kubeconfig, Args: []string{"--dry-run"}})
	shim.AwaitLog("delete", "doomed")
	shim.Stop()
	if writes := proxy.Requests(harness.Writes); len(writes) > 0 {
		t.Errorf("the dry run wrote:\n%v", writes)
	}
}

func TestRulesAreCheckedAtStart(t *testing.T) {
	t.Parallel()
	text := fmt.Sprintf(rulesForWidgets, harness.Widget.APIVersion) + "    dealy: 1m\n    wave: first\n"
	path := harness.WriteFile(t, "bad.yaml", strings.Replace(text, "==", "=", 1))
	result := harness.Exec(t, harness.Command{
		Path: harness.Program(t, "outrigger-handlers"), Args: []string{"--listen", harness.Socket(t), "--rules", path},
	})
	for _, want := range []string{":12: children.secrets.prune: Syntax error", ":14: children.secrets.dealy: unknown key: did you mean delay?", ":15: children.secrets.wave"} {
		if result.Code != 1 || !strings.Contains(result.Stderr, path+want) {
			t.Errorf("exit code %d, and no %q in\n%s", result.Code, want, result.Stderr)
		}
	}
}
