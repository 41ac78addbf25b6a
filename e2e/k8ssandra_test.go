package e2e

import (
	"testing"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/e2e/internal/stories"
)

func TestK8ssandraPrunesOnlyWhatLeftThisCluster(t *testing.T) {
	t.Parallel()
	e, remote := harness.New(t), harness.New(t)
	proxy := e.NewProxy()
	stories.Named(t, "k8ssandra").Start(e, harness.ShimOptions{Kubeconfig: proxy.Kubeconfig})
	const dc1 = `{metadata: {name: dc1}, size: 1, k8sContext: elsewhere}`
	dc2 := `{metadata: {name: dc2, namespace: ` + remote.Namespace + `}, size: 1}`
	for _, name := range []string{"db", "db-b"} {
		e.Make(stories.K8ssandraCluster, name, `spec: {stargate: {size: 1}, reaper: {}, cassandra: {datacenters: [`+dc1+`, `+dc2+`]}}`)
	}
	for _, kind := range []harness.Kind{stories.Stargate, stories.Reaper, stories.CassandraDatacenter} {
		e.Create(stories.K8ssandraPart(kind, e.Namespace, "db", "dc1"))
		remote.Create(stories.K8ssandraPart(kind, e.Namespace, "db", "dc2"))
		e.Create(stories.K8ssandraPart(kind, e.Namespace, "db-b", "dc1"))
		// This one belongs to a namesake of the cluster, in another namespace.
		e.Create(stories.K8ssandraPart(kind, remote.Namespace, "db", "dc3"))
	}

	e.Patch(stories.K8ssandraCluster, "db", `spec: {cassandra: {datacenters: [`+dc1+`]}}`)
	remote.AwaitGone(stories.Stargate, "db-dc2")
	remote.AwaitGone(stories.Reaper, "db-dc2")
	if !e.Alive(stories.Stargate, "db-dc1") || !e.Alive(stories.Reaper, "db-dc1") {
		t.Fatal("removing dc2 deleted something of dc1")
	}
	e.Patch(stories.K8ssandraCluster, "db", `spec: {reaper: {reaperRef: {name: shared}}}`)
	e.AwaitGone(stories.Reaper, "db-dc1")
	e.Patch(stories.K8ssandraCluster, "db", `spec: {stargate: null}`)
	e.AwaitGone(stories.Stargate, "db-dc1")
	e.AwaitEvent(e.Get(stories.K8ssandraCluster, "db"), "RemovedFromSpec", "Stargate", "db-dc1")

	for _, write := range proxy.Requests(harness.Writes) {
		if write.Verb != "delete" || write.Resource == "cassandradatacenters" || write.Name != "db-dc1" && write.Name != "db-dc2" {
			t.Errorf("unexpected write: %s", write)
		}
	}
}

func TestK8ssandraWorksWithoutTheStargateCRD(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	// Other tests need the CRD, so only this shim is told that it is missing.
	proxy := e.NewProxy()
	proxy.Intercept(func(r harness.Request) bool {
		return r.Group == stories.Stargate.Group() || r.Path == "/apis/"+stories.Stargate.APIVersion
	}, func(x *harness.Exchange) { x.Answer(404, "the server could not find the requested resource") })
	stories.Named(t, "k8ssandra").Start(e, harness.ShimOptions{Kubeconfig: proxy.Kubeconfig})

	e.Make(stories.K8ssandraCluster, "db", `spec: {reaper: {}, cassandra: {datacenters: [{metadata: {name: dc1}, size: 1}]}}`)
	e.Create(stories.K8ssandraPart(stories.Reaper, e.Namespace, "db", "dc1"))
	e.Patch(stories.K8ssandraCluster, "db", `spec: {reaper: null}`)
	e.AwaitGone(stories.Reaper, "db-dc1")
	if seen := proxy.Requests(harness.On("", "stargates").And(harness.Request.Succeeded)); len(seen) > 0 {
		t.Errorf("the shim could see Stargates after all:\n%s", seen)
	}
}
