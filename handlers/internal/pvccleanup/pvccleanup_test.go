package pvccleanup

import (
	"fmt"
	"strings"
	"testing"
	"time"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server/servertest"
)

func TestGracePeriod(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90": 90 * time.Second, "010": 10 * time.Second, " 10m\n": 10 * time.Minute, "1h30m": 90 * time.Minute,
	} {
		if got, err := gracePeriod(nil, map[string]string{graceAnnotation: text}); err != nil || got != want {
			t.Errorf("%q = %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "soon", "-1", "-1s", "1.5", "7d", "0x10", "9223372037", "18446744074", "99999999999999999999", "1000000h"} {
		if got, err := gracePeriod(nil, map[string]string{graceAnnotation: text}); err == nil || !strings.Contains(err.Error(), graceAnnotation) {
			t.Errorf("%q = %s, %v; want an error that names the annotation", text, got, err)
		}
	}
}

func named(names ...string) []string {
	var objects []string
	for _, name := range names {
		objects = append(objects, `metadata: {name: `+name+`}`)
	}
	return objects
}

func parent(grace, spec string) string {
	if grace != "" {
		grace = fmt.Sprintf("%s: %q", graceAnnotation, grace)
	}
	return `{metadata: {name: db, annotations: {` + grace + `}}, spec: {` + spec + `}}`
}

func mounting(pod, claim, phase string) []string {
	return []string{`{metadata: {name: ` + pod + `}, spec: {volumes: [{persistentVolumeClaim: {claimName: ` + claim + `}}]}, status: {phase: ` + phase + `}}`}
}

// summary lists all that a decision does.
func summary(d *pb.ReconcileResponse) string {
	var parts []string
	for _, event := range d.GetEvents() {
		parts = append(parts, event.GetReason())
	}
	if d.GetParentPatchJson() != "" {
		parts = append(parts, "patch "+d.GetParentPatchJson())
	}
	for _, apply := range d.GetApplies() {
		parts = append(parts, "apply "+apply.GetRelation())
	}
	for _, deletion := range d.GetDeletions() {
		parts = append(parts, fmt.Sprintf("%s after %s", strings.TrimPrefix(deletion.GetName(), "data-db-mysql-"), deletion.GetDelay().AsDuration()))
	}
	if len(d.GetFinalizers().GetRemove()) > 0 {
		parts = append(parts, "release")
	}
	return strings.Join(parts, ", ")
}

type related = map[string][]string

type decisionTest struct {
	name    string
	request servertest.Request
	want    string
}

// withClaims adds three data volumes, and PVCs that only look like them.
func withClaims(r servertest.Request) servertest.Request {
	if r.Related == nil {
		r.Related = related{}
	}
	r.Related[claims] = named("data-db-mysql-0", "data-db-mysql-1", "data-db-mysql-2",
		"data-db-mysql-02", "data-db-mysql--3", "data-db-mysql-1-mysql-5", "data-db2-mysql-5", "backup-db-mysql-5", `"5"`)
	return r
}

func TestPrune(t *testing.T) {
	for _, test := range []decisionTest{
		{"not scaled down", servertest.Request{Parent: parent("10m", "replicas: 3")}, ""},
		{"scaled down", servertest.Request{Parent: parent("10m", "replicas: 2")}, "2 after 10m0s"},
		{"ordinal 0 stays", servertest.Request{Parent: parent("0", "replicas: 0")}, "1 after 0s, 2 after 0s"},
		{"no replicas", servertest.Request{Parent: parent("0", "")}, ""},
		{"negative replicas", servertest.Request{Parent: parent("0", "replicas: -1")}, ""},
		{"no grace period", servertest.Request{Parent: parent("", "replicas: 1")}, ""},
		{"unreadable annotation", servertest.Request{Parent: parent("soon", "replicas: 1")}, "InvalidGracePeriod"},
		{"the field wins", servertest.Request{Parent: parent("1s", "replicas: 2, volumeSpec: {cleanupGracePeriod: 60}")}, "2 after 1m0s"},
		{"a null field is no field", servertest.Request{Parent: parent("1s", "replicas: 2, volumeSpec: {cleanupGracePeriod: null}")}, "2 after 1s"},
		{"unreadable field", servertest.Request{Parent: parent("1s", "replicas: 2, volumeSpec: {cleanupGracePeriod: -1}")}, "InvalidGracePeriod"},
		{"its Pod is still there", servertest.Request{Parent: parent("0", "replicas: 1"), Related: related{pods: named("db-mysql-1")}}, "2 after 0s"},
		{"another Pod mounts it", servertest.Request{Parent: parent("0", "replicas: 2"), Related: related{pods: mounting("dump", "data-db-mysql-2", "Running")}}, ""},
		{"that Pod has ended", servertest.Request{Parent: parent("0", "replicas: 2"), Related: related{pods: mounting("dump", "data-db-mysql-2", "Succeeded")}}, "2 after 0s"},
		{"owned", servertest.Request{Parent: parent("1s", "replicas: 3"), Related: related{ownedClaims: named("data-db-mysql-0")}}, "PVCsOwnedByCluster"},
		{"owned, and no grace period", servertest.Request{Parent: parent("", "replicas: 3"), Related: related{ownedClaims: named("data-db-mysql-0")}}, ""},
	} {
		decision, err := servertest.Prune(t.Context(), Controller(), withClaims(test.request))
		if got := summary(decision); err != nil || got != test.want {
			t.Errorf("%s: got %q, error %v; want %q", test.name, got, err, test.want)
		}
	}
}

func TestFinalize(t *testing.T) {
	running, stopped := parent("1s", "replicas: 3"), parent("1s", "replicas: 0")
	set := func(name string, replicas int) []string {
		return []string{fmt.Sprintf(`{metadata: {name: %s}, spec: {replicas: %d}}`, name, replicas)}
	}
	const patch, cleanup = `patch {"spec":{"replicas":0}}`, "0 after 1s, 1 after 1s, 2 after 1s, release"
	for _, test := range []decisionTest{
		{"scales both", servertest.Request{Parent: running, Related: related{labelledStatefulSets: set("db-mysql", 3)}}, patch + ", apply statefulsets"},
		{"absent replicas are not 0", servertest.Request{Parent: parent("1s", "")}, patch},
		{
			"one apply for a StatefulSet that is linked twice",
			servertest.Request{Parent: stopped, Related: related{labelledStatefulSets: set("db-mysql", 3), ownedStatefulSets: set("db-mysql", 3)}},
			"apply owned-statefulsets",
		},
		{"another StatefulSet", servertest.Request{Parent: stopped, Related: related{labelledStatefulSets: set("proxy", 3)}}, cleanup},
		{"waits for its Pods", servertest.Request{Parent: stopped, Related: related{pods: named("db-mysql-7")}}, ""},
		{"waits for a Pod on its volume", servertest.Request{Parent: stopped, Related: related{pods: mounting("dump", "data-db-mysql-0", "Running")}}, ""},
		{"stopped", servertest.Request{Parent: stopped, Related: related{ownedStatefulSets: set("db-mysql", 0), pods: named("proxy-0")}}, cleanup},
		{"no grace period", servertest.Request{Parent: parent("", "replicas: 3")}, "CleanupSkipped, release"},
		{"unreadable grace period", servertest.Request{Parent: parent("soon", "replicas: 3")}, "InvalidGracePeriod"},
		{"orphaning", servertest.Request{Parent: running, Orphaning: true}, "release"},
		{"unprotected", servertest.Request{Parent: parent("0", "replicas: 0"), Unprotected: true}, "release"},
		{"namespace terminating", servertest.Request{Parent: parent("soon", "replicas: 3"), NamespaceTerminating: true}, "release"},
	} {
		decision, err := servertest.Finalize(t.Context(), Controller(), withClaims(test.request))
		if got := summary(decision); err != nil || got != test.want {
			t.Errorf("%s: got %q, error %v; want %q", test.name, got, err, test.want)
		}
	}
}
