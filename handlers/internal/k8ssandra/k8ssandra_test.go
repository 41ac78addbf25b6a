package k8ssandra

import (
	"fmt"
	"strings"
	"testing"

	"github.com/outrigger-dev/outrigger/server/servertest"
)

func part(namespace, name, datacenter string) string {
	return fmt.Sprintf(`{metadata: {name: %s, namespace: %s, labels: {%s: c, %s: ns}}, spec: {datacenterRef: {name: %q}}}`,
		name, namespace, clusterNameLabel, clusterNamespaceLabel, datacenter)
}

func TestPrune(t *testing.T) {
	const both = `cassandra: {datacenters: [{metadata: {name: dc1}}, {metadata: {name: dc2}}]}`
	usual := map[string][]string{
		stargates: {part("ns", "s1", "dc1"), part("ns", "s2", "dc2")},
		reapers:   {part("ns", "r1", "dc1"), part("ns", "r2", "dc2")},
	}
	for _, test := range []struct {
		name, spec string
		related    map[string][]string
		deleted    string
	}{
		{"both enabled", `stargate: {size: 1}, reaper: {}, ` + both, usual, ""},
		{"neither enabled", both, usual, "s1 s2 r1 r2"},
		{"null is not enabled", `stargate: null, reaper: {}, ` + both, usual, "s1 s2"},
		{"Stargate in one datacenter", `reaper: {}, cassandra: {datacenters: [{metadata: {name: dc1}, stargate: {}}, {metadata: {name: dc2}}]}`, usual, "s2"},
		{"datacenter removed", `stargate: {}, reaper: {}, cassandra: {datacenters: [{metadata: {name: dc2}}]}`, usual, "s1 r1"},
		{"no datacenter at all", `stargate: {}, reaper: {}`, usual, ""},
		{"reaperRef", `stargate: {}, reaper: {reaperRef: {name: shared}}, ` + both, usual, "r1 r2"},
		{"reaperRef to one of its own", `stargate: {}, reaper: {reaperRef: {name: r2}}, ` + both, usual, "r1"},
		{"empty reaperRef", `stargate: {}, reaper: {reaperRef: {}}, ` + both, usual, ""},
		{"the operator places a single Reaper", `stargate: {}, reaper: {deploymentMode: SINGLE}, ` + both, usual, ""},
		{
			"datacenterName and k8sContext change nothing",
			`stargate: {}, reaper: {}, cassandra: {datacenters: [{metadata: {name: x}, datacenterName: dc1}, {metadata: {name: dc2}, k8sContext: far}]}`,
			usual, "",
		},
		{
			"datacenters of one name in two namespaces",
			`cassandra: {datacenters: [{metadata: {name: dc}}, {metadata: {name: dc, namespace: other}, stargate: {}}]}`,
			map[string][]string{stargates: {part("ns", "here", "dc"), part("other", "there", "dc")}}, "here",
		},
		{
			"not made by the operator", both,
			map[string][]string{reapers: {
				part("ns", "control-plane", ""),
				`{metadata: {name: half-labelled, namespace: ns, labels: {` + clusterNameLabel + `: c}}, spec: {datacenterRef: {name: dc1}}}`,
			}}, "",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			decision, err := servertest.Prune(t.Context(), Controller(), servertest.Request{
				Parent: `{metadata: {name: c, namespace: ns}, spec: {` + test.spec + `}}`, Related: test.related,
			})
			if err != nil {
				t.Fatal(err)
			}
			var deleted []string
			for _, deletion := range decision.GetDeletions() {
				deleted = append(deleted, deletion.GetName())
			}
			if got := strings.Join(deleted, " "); got != test.deleted {
				t.Errorf("deleted %q, want %q", got, test.deleted)
			}
		})
	}
}

func TestUnreadableSpecDeletesNothing(t *testing.T) {
	decision, err := servertest.Prune(t.Context(), Controller(), servertest.Request{
		Parent:  `{metadata: {name: c, namespace: ns}, spec: {stargate: "yes"}}`,
		Related: map[string][]string{stargates: {part("ns", "s1", "dc1")}},
	})
	if err == nil || !strings.Contains(strings.ToLower(err.Error()), "stargate") {
		t.Errorf("decision %v, error %v; want an error that names the field", decision, err)
	}
}
