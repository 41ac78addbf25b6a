package stories

import (
	"fmt"
	"strings"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

// The kinds of k8ssandra-operator and cass-operator.
var (
	K8ssandraCluster    = harness.Kind{APIVersion: "k8ssandra.io/v1alpha1", Kind: "K8ssandraCluster"}
	Stargate            = harness.Kind{APIVersion: "stargate.k8ssandra.io/v1alpha1", Kind: "Stargate"}
	Reaper              = harness.Kind{APIVersion: "reaper.k8ssandra.io/v1alpha1", Kind: "Reaper"}
	CassandraDatacenter = harness.Kind{APIVersion: "cassandra.datastax.com/v1beta1", Kind: "CassandraDatacenter"}
)

const k8ssandraCluster = `apiVersion: k8ssandra.io/v1alpha1
kind: K8ssandraCluster
metadata: {name: demo}
spec:
  reaper: {}
  cassandra:
    serverVersion: 4.0.17
    datacenters:
    - {metadata: {name: dc1}, size: 1, stargate: {size: 1}}
    - {metadata: {name: dc2}, size: 1, stargate: {size: 1}}
`

func init() {
	register(Story{
		Name: "k8ssandra", Title: "what leaves the spec goes at once", Order: 20,
		CRDs: []CRD{
			{Own: harness.CRD(K8ssandraCluster, harness.CRDOptions{}), Upstream: "k8ssandra-operator/k8ssandra.io_k8ssandraclusters.yaml"},
			{Own: harness.CRD(Stargate, harness.CRDOptions{}), Upstream: "k8ssandra-operator/stargate.k8ssandra.io_stargates.yaml"},
			{Own: harness.CRD(Reaper, harness.CRDOptions{}), Upstream: "k8ssandra-operator/reaper.k8ssandra.io_reapers.yaml"},
			{Own: harness.CRD(CassandraDatacenter, harness.CRDOptions{}), Upstream: "cass-operator/cassandra.datastax.com_cassandradatacenters.yaml"},
		},
		Handlers: []string{"k8ssandra"},
		Play:     playK8ssandra,
		Sample:   k8ssandraManifests("default"),
		Try: []string{
			"kubectl apply -f $SAMPLES/k8ssandra.yaml",
			`kubectl patch k8ssandracluster demo --type merge -p '{"spec":{"reaper":null}}'`,
			"kubectl get reapers,stargates,cassandradatacenters    # only the Reapers went",
		},
	})
}

// K8ssandraPart returns the manifest of what the operator makes for one datacenter of a cluster.
// It is called <cluster>-<datacenter>, whatever its kind.
func K8ssandraPart(kind harness.Kind, clusterNamespace, cluster, datacenter string) string {
	spec := map[harness.Kind]string{
		Stargate:            "{size: 1, datacenterRef: {name: " + datacenter + "}}",
		Reaper:              "{datacenterRef: {name: " + datacenter + "}}",
		CassandraDatacenter: "{clusterName: " + cluster + ", serverType: cassandra, serverVersion: 4.0.17, size: 1, storageConfig: {}}",
	}[kind]
	return fmt.Sprintf(`apiVersion: %s
kind: %s
metadata:
  name: %s-%s
  labels: {k8ssandra.io/cluster-name: %[3]s, k8ssandra.io/cluster-namespace: %[5]s}
spec: %[6]s
`, kind.APIVersion, kind.Kind, cluster, datacenter, clusterNamespace, spec)
}

func k8ssandraManifests(namespace string) string {
	manifests := []string{k8ssandraCluster}
	for _, datacenter := range []string{"dc1", "dc2"} {
		for _, kind := range []harness.Kind{CassandraDatacenter, Stargate, Reaper} {
			manifests = append(manifests, K8ssandraPart(kind, namespace, "demo", datacenter))
		}
	}
	return strings.Join(manifests, "---\n")
}

func playK8ssandra(s *Stage) {
	s.Say("Create a cluster with a Stargate and a Reaper in each of two datacenters, which never become ready")
	s.Create(k8ssandraManifests(s.Namespace))

	s.Say("Take Stargate out of dc2")
	s.Patch(K8ssandraCluster, "demo",
		`spec: {cassandra: {datacenters: [{metadata: {name: dc1}, size: 1, stargate: {size: 1}}, {metadata: {name: dc2}, size: 1}]}}`)
	s.AwaitGone(Stargate, "demo-dc2")
	s.Saw("the Stargate of dc2 is gone")

	s.Say("Take Reaper out of the cluster")
	s.Patch(K8ssandraCluster, "demo", `spec: {reaper: null}`)
	s.AwaitGone(Reaper, "demo-dc1", "demo-dc2")
	s.Saw("both Reapers are gone")
	s.Check("the Stargate of dc1 is still there", s.Alive(Stargate, "demo-dc1"))
	s.Check("so are both datacenters", s.Alive(CassandraDatacenter, "demo-dc1") && s.Alive(CassandraDatacenter, "demo-dc2"))
}
