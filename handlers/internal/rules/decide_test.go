package rules

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
	"github.com/outrigger-dev/outrigger/server/servertest"
)

type (
	phase   func(context.Context, server.Controller, servertest.Request) (*pb.ReconcileResponse, error)
	related = map[string][]string
)

// decide returns the rule's decision on one line.
func decide(t *testing.T, ask phase, rule string, request servertest.Request) string {
	t.Helper()
	d, err := ask(t.Context(), mustParse(t, rule)[0], request)
	if err != nil {
		t.Fatal(err)
	}
	var parts []string
	if d.GetParentPatchJson() != "" {
		parts = append(parts, "patch "+d.GetParentPatchJson())
	}
	for _, apply := range d.GetApplies() {
		parts = append(parts, "apply "+apply.GetJson())
	}
	for _, deletion := range d.GetDeletions() {
		part := "delete " + deletion.GetName()
		if deletion.GetWave() != 0 {
			part += fmt.Sprint(" in wave ", deletion.GetWave())
		}
		if deletion.GetDelay() != nil {
			part += fmt.Sprint(" after ", deletion.GetDelay().AsDuration())
		}
		if deletion.GetWaitForDependents() {
			part += " with dependents"
		}
		parts = append(parts, part)
	}
	if len(d.GetFinalizers().GetRemove()) > 0 {
		parts = append(parts, "release")
	}
	if events := d.GetEvents(); len(events) == 1 && events[0].GetWarning() && events[0].GetMessage() == d.GetReason() {
		parts = append(parts, events[0].GetReason())
	}
	if d.GetReason() != "" {
		parts = append(parts, d.GetReason())
	}
	return strings.Join(parts, "; ")
}

func named(names ...string) (objects []string) {
	for _, name := range names {
		objects = append(objects, "metadata: {name: "+name+"}")
	}
	return objects
}

func widget(rest string) string { return "metadata: {name: w}\n" + rest }

func expect(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}

const ruleFailed = "RuleFailed; nothing is deleted or released: rules.yaml:"

func TestTeardown(t *testing.T) {
	rule := read(t, "testdata/everything.yaml")
	const (
		going   = "metadata: {name: w, deletionTimestamp: '2026-01-01T00:00:00Z'}\n"
		patches = `patch {"metadata":{"annotations":{"c":"d"},"labels":{"a":"b"}},"spec":{"size":0}}; ` +
			`apply {"metadata":{"labels":{"retired":"true"},"namespace":"far","name":"m"}}; `
		waves = "delete j in wave -1 after 1h30m0s with dependents; delete m after 5s; release"
		down  = going + "spec: {locked: false, grace: 5}\nstatus: {size: 0}"
	)
	for name, c := range map[string]struct {
		request servertest.Request
		want    string
	}{
		"blocked":       {servertest.Request{Parent: going + "spec: {locked: true}"}, "spec.locked is set"},
		"shutting down": {servertest.Request{Parent: going + "spec: {locked: false}\nstatus: {size: 2}"}, patches + "shutting down until parent.status.size == 0"},
		"shut down":     {servertest.Request{Parent: down}, patches + waves},
		"dry run":       {servertest.Request{Parent: down, DryRun: true}, patches + waves},
		"unprotected":   {servertest.Request{Parent: down, Unprotected: true}, waves},
		"orphaned":      {servertest.Request{Parent: going + "spec: {locked: false}", Orphaning: true}, "release"},
		"orphaned lock": {servertest.Request{Parent: going + "spec: {locked: true}", Orphaning: true}, "spec.locked is set"},
		"deselected":    {servertest.Request{Parent: widget("spec: {locked: true}"), Orphaning: true}, "release"},
		"blocker fails": {servertest.Request{Parent: going + "spec: {}"}, ruleFailed + "37: blockers[0].when: no such key: locked"},
		"until fails":   {servertest.Request{Parent: going + "spec: {locked: false}"}, ruleFailed + "42: shutdown.until: no such key: status"},
		"last step fails": {
			servertest.Request{Parent: strings.Replace(down, "grace: 5", "grace: soon", 1)},
			ruleFailed + `35: children.maps.delayFrom: "soon" is neither whole seconds nor a duration such as 10m, from 0 to 290 years (for ConfigMap m)`,
		},
	} {
		c.request.Related = related{"jobs": named("j"), "maps": {"metadata: {name: m, namespace: far}"}}
		expect(t, name, decide(t, servertest.Finalize, rule, c.request), c.want)
	}
}

func TestChildrenStayUnlessFinalizeSaysOtherwise(t *testing.T) {
	request := servertest.Request{Parent: widget(""), Related: related{"maps": named("a")}}
	expect(t, "FINALIZE", decide(t, servertest.Finalize, withMaps+"    prune: true", request), "release")
}

func TestWavesAreDecimal(t *testing.T) {
	request := servertest.Request{Parent: widget(""), Related: related{"maps": named("a")}}
	expect(t, "010", decide(t, servertest.Prune, withMaps+"    prune: true\n    wave: 010", request), "delete a in wave 10")
}

func TestABlockerNamesWhatItLookedAt(t *testing.T) {
	rule := withMaps + "    finalize: true\nblockers: [{when: size(related.maps) > 1}]"
	request := servertest.Request{Parent: widget(""), Related: related{"maps": named("a", "b", "c", "d", "e", "f", "g")}}
	expect(t, "reason", decide(t, servertest.Finalize, rule, request), "blocked while size(related.maps) > 1 (maps: a, b, c, d, e, and 2 more)")
}

func TestExpressions(t *testing.T) {
	const failure = ruleFailed + "10: children.maps.prune: "
	parent := widget("spec: {big: 9007199254740993, max: 9223372036854775807, half: 0.5, text: a, list: [" + strings.Repeat("1,", 2000) + "1]}")
	doubling := strings.Repeat("cel.bind(s, s + s, ", 26) + "size(s) > 0" + strings.Repeat(")", 26)
	for expression, want := range map[string]string{
		"parent.spec.big == 9007199254740993 && parent.spec.big % 2 == 1":                           "delete a; delete b",
		"parent.spec.big == 9007199254740992":                                                       "",
		"string(parent.spec.max) == '9223372036854775807'":                                          "delete a; delete b",
		"parent.spec.half < 1 && child.metadata.name == parent.spec.text":                           "delete a",
		"!('x' in child.metadata.labels) && size(child.metadata.finalizers) == 0":                   "delete a; delete b",
		"ordinal('web-10', 'web') == 10 && ordinal('web-0', 'web') == 0":                            "delete a; delete b",
		"['web-01', 'web--1', 'web-+1', 'web-', '7', 'web-2-1'].exists(n, ordinal(n, 'web') != -1)": "",

		"child.metadata.name == 'a' || child.data.x":                failure + "no such key: data (for ConfigMap b)",
		"parent.spec.text":                                          failure + "it gave string, not true or false (for ConfigMap a)",
		"parent.spec.max + 1 > 0":                                   failure + "integer overflow (for ConfigMap a)",
		"ordinal(parent.spec.big, 'a') < 0":                         failure + "no such overload: ordinal(int, string) (for ConfigMap a)",
		"parent.spec.list.all(a, !(2 in parent.spec.list)) || true": failure + "it passed the cost limit of 1000000 (for ConfigMap a)",
		"cel.bind(s, parent.spec.text, " + doubling + ")":           failure + "it passed the cost limit of 1000000 (for ConfigMap a)",
	} {
		request := servertest.Request{Parent: parent, Related: related{"maps": named("a", "b")}}
		expect(t, expression, decide(t, servertest.Prune, withMaps+"    prune: |\n      "+expression, request), want)
	}
}

func TestTheCostOfAFilterIsLinear(t *testing.T) {
	request := servertest.Request{Parent: widget("spec: {list: [" + strings.Repeat("1,", 6000) + "1]}"), Related: related{"maps": named("a")}}
	expect(t, "filter", decide(t, servertest.Prune, withMaps+"    prune: size(parent.spec.list.filter(n, n > 0)) > 0", request), "delete a")
}

func TestDelayFrom(t *testing.T) {
	rule := withMaps + "    prune: true\n    delayFrom: "
	ask := func(expression, spec string) string {
		return decide(t, servertest.Prune, rule+expression, servertest.Request{Parent: widget("spec: " + spec), Related: related{"maps": named("a")}})
	}
	for spec, want := range map[string]string{
		"{}": "", "{grace: 0}": "delete a", "{grace: 90}": "delete a after 1m30s", "{grace: ' 90 '}": "delete a after 1m30s", "{grace: 1h5m}": "delete a after 1h5m0s",
	} {
		expect(t, spec, ask("parent.spec.?grace", spec), want)
	}
	expect(t, "duration", ask("duration('1h') + duration('1s')", "{}"), "delete a after 1h0m1s")
	for _, grace := range []string{"''", "-1", "-1s", "1.5", "null", "true", "2d", "9223372036854775807", "'1 h'"} {
		if got := ask("parent.spec.?grace", "{grace: "+grace+"}"); !strings.HasPrefix(got, ruleFailed+"11: ") {
			t.Errorf("grace %s gave %q", grace, got)
		}
	}
}

func TestFailuresNeverQuoteASecret(t *testing.T) {
	const password = "aHVudGVyMg=="
	rule := strings.Replace(withMaps, "ConfigMap", "Secret", 1)
	request := servertest.Request{Parent: widget("spec: {}"), Related: related{"maps": {"metadata: {name: s}\ndata: {p: " + password + "}"}}}
	for keys, want := range map[string]string{
		"prune: parent.spec[child.data.p]":              "withheld",
		"prune: parent.spec[child.data.p.substring(7)]": "withheld",
		"prune: parent.spec[child.data.p.charAt(0)]":    "withheld",
		"prune: timestamp(child.data.p) > timestamp(0)": "withheld",
		"prune: \"'a'.matches('(' + child.data.p)\"":    "withheld",
		"prune: child.data.p":                           "it gave string",
		"prune: true\n    delayFrom: child.data.p":      "its value is neither",
		"prune: child.data.missing == 'a'":              "no such key: missing",
	} {
		got := decide(t, servertest.Prune, rule+"    "+keys, request)
		if !strings.HasPrefix(got, ruleFailed) || !strings.Contains(got, want) || strings.Contains(got, password[7:]) {
			t.Errorf("%s gave %q, want %q", keys, got, want)
		}
	}
}

func TestACancelledRequestIsNoVerdict(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	request := servertest.Request{Parent: widget(""), Related: related{"maps": named("a")}}
	if d, err := servertest.Prune(ctx, mustParse(t, withMaps+"    prune: true")[0], request); status.Code(err) != codes.Canceled {
		t.Errorf("got %v, %v", d, err)
	}
}

func TestK8ssandraExample(t *testing.T) {
	in := func(name, datacenter string) string {
		return fmt.Sprintf("metadata: {name: %s}\nspec: {datacenterRef: {name: %s}}", name, datacenter)
	}
	children := related{"stargates": {in("s1", "dc1"), in("s2", "dc2")}, "reapers": {in("r", "dc1")}}
	const plain = "cassandra: {datacenters: [{metadata: {name: dc1}}, {metadata: {name: dc2}}]}"
	for spec, want := range map[string]string{
		plain + ", stargate: {}, reaper: {}":                        "",
		plain + ", stargate: {}":                                    "delete r",
		plain + ", reaper: {}":                                      "delete s1; delete s2",
		plain + ", stargate: {}, reaper: {reaperRef: {}}":           "",
		plain + ", stargate: {}, reaper: {reaperRef: {name: r}}":    "",
		plain + ", stargate: {}, reaper: {reaperRef: {name: else}}": "delete r",
		"reaper: {}, cassandra: {datacenters: [{metadata: {name: dc1}}, {metadata: {name: dc2}, stargate: {}}]}": "delete s1",
		"reaper: {}, cassandra: {datacenters: [{metadata: {name: x}, datacenterName: dc1, stargate: {}}]}":       "delete s2",
	} {
		request := servertest.Request{Parent: widget("spec: {" + spec + "}"), Related: children}
		expect(t, spec, decide(t, servertest.Prune, example(t, "k8ssandra"), request), want)
	}
}

func TestPVCCleanupExample(t *testing.T) {
	const annotated = "metadata: {name: db, annotations: {mysql.presslabs.org/cleanup-grace-period: 10m}}\n"
	claims := named("data-db-mysql-0", "data-db-mysql-1", "data-db-mysql-2", "backup-db-mysql-2")
	for _, c := range []struct{ parent, pod, want string }{
		{annotated + "spec: {replicas: 3}", "other", ""},
		{annotated + "spec: {}", "other", ""},
		{annotated + "spec: {replicas: 2}", "db-mysql-2", ""},
		{annotated + "spec: {replicas: 2}", "other", "delete data-db-mysql-2 after 10m0s"},
		{annotated + "spec: {replicas: 0, volumeSpec: {cleanupGracePeriod: 5}}", "other", "delete data-db-mysql-1 after 5s; delete data-db-mysql-2 after 5s"},
		{"metadata: {name: db}\nspec: {replicas: 1}", "other", ""},
	} {
		request := servertest.Request{Parent: c.parent, Related: related{"pvcs": claims, "pods": named(c.pod)}}
		expect(t, c.parent, decide(t, servertest.Prune, example(t, "pvc-cleanup"), request), c.want)
	}
}

func TestStatefulSetExample(t *testing.T) {
	const template = ", volumeClaimTemplates: [{metadata: {name: data}}]"
	children := related{"pvcs": named("data-w-0", "data-w-1", "data-w-2", "data-w-2-5", "other-w-2")}
	for spec, want := range map[string]string{
		"replicas: 2" + template:                       "delete data-w-2 in wave 1 after 1h0m0s",
		"replicas: 0" + template:                       "delete data-w-1 in wave 1 after 1h0m0s; delete data-w-2 in wave 1 after 1h0m0s",
		"replicas: 2, ordinals: {start: 1}" + template: "",
		"replicas: 1":                                  "",
	} {
		request := servertest.Request{Parent: widget("spec: {" + spec + "}"), Related: children}
		expect(t, spec, decide(t, servertest.Prune, example(t, "statefulset-pvcs"), request), want)
	}

	children["pods"] = named("w-0", "w-1")
	request := servertest.Request{Parent: widget("spec: {replicas: 1" + template + "}"), Related: children}
	expect(t, "a stalled scale-down", decide(t, servertest.Prune, example(t, "statefulset-pvcs"), request), "delete data-w-2 in wave 1 after 1h0m0s")
}
