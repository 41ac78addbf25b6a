package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

func TestDrift(t *testing.T) {
	const port53 = `{"f:ports":{"k:{\"port\":53,\"protocol\":\"TCP\"}":{".":{},"f:port":{},"f:name":{}}}}`
	for name, c := range map[string]struct {
		want, have, owned string
		applied           bool
		drift             string
	}{
		"defaults are no drift":                {`{"a":1}`, `{"a":1,"b":2}`, `{"f:a":{}}`, true, ""},
		"a normalized value is still ours":     {`{"cpu":"0.5"}`, `{"cpu":"500m"}`, `{"f:cpu":{}}`, true, ""},
		"a value that another took":            {`{"cpu":"1"}`, `{"cpu":"2"}`, `{"f:other":{}}`, true, "spec.cpu"},
		"a field that another removed":         {`{"a":{"b":1}}`, `{}`, `{"f:other":{}}`, true, "spec.a.b"},
		"the last field of an object, taken":   {`{"c":{"a":1}}`, `{"c":{"a":2}}`, `{"f:c":{}}`, true, "spec.c.a"},
		"an atomic object with a default":      {`{"c":{"a":1}}`, `{"c":{"a":1,"b":2}}`, `{"f:c":{}}`, true, ""},
		"a new value":                          {`{"a":2}`, `{"a":1}`, `{"f:a":{}}`, false, "spec.a"},
		"a field that is no longer sent":       {`{"a":1}`, `{"a":1,"b":2}`, `{"f:a":{},"f:b":{}}`, false, "spec.b"},
		"a zero that is not stored":            {`{"a":false,"l":[]}`, `{"x":1}`, `{"f:a":{}}`, false, ""},
		"1.0 is 1":                             {`{"a":1.0}`, `{"a":1}`, `{"f:a":{}}`, false, ""},
		"large integers are exact":             {`{"a":9007199254740993}`, `{"a":9007199254740992}`, `{"f:a":{}}`, false, "spec.a"},
		"a defaulted key, and others' items":   {`{"ports":[{"port":53,"name":"d"}]}`, `{"ports":[{"port":1,"protocol":"TCP"},{"port":53,"protocol":"TCP","name":"d"}]}`, port53, false, ""},
		"a changed item":                       {`{"ports":[{"port":53,"name":"e"}]}`, `{"ports":[{"port":53,"protocol":"TCP","name":"d"}]}`, port53, false, "spec.ports[].name"},
		"an item that is no longer sent":       {`{"ports":[]}`, `{"ports":[{"port":53,"protocol":"TCP","name":"d"}]}`, port53, false, "spec.ports[]"},
		"an atomic list that another replaced": {`{"args":["a"]}`, `{"args":["a","b"]}`, `{"f:other":{}}`, true, "spec.args"},
	} {
		t.Run(name, func(t *testing.T) {
			live, err := model.Parse(parentKind, fmt.Sprintf(
				`{"metadata":{"managedFields":[{"manager":"outrigger/test","operation":"Apply","fieldsV1":{"f:spec":%s}}]},"spec":%s}`, c.owned, c.have), false)
			if err != nil {
				t.Fatal(err)
			}
			if got := strings.Join(drift(model.Tree{"spec": model.DecodeTree(c.want)}, live, "outrigger/test", c.applied), " "); got != c.drift {
				t.Errorf("drift is %q, want %q", got, c.drift)
			}
		})
	}
}

func TestLooksLikeOurs(t *testing.T) {
	c := &model.Controller{Controller: &pb.Controller{Name: "pvc-cleanup", Kind: "MysqlCluster", Finalizers: []*pb.Finalizer{{Name: "mysql.presslabs.org/pvc-cleanup"}}}}
	for name, want := range map[string]bool{
		"old.example.com/pvc-cleanup":                    true,
		"mysql.presslabs.org/cleanup":                    true,
		"mysql.presslabs.org/pvc-cleanup-v2":             true,
		"mysqlcluster-finalizer":                         true,
		"mysql.presslabs.org/registered-in-orchestrator": false,
		"velero.io/finalizer":                            false,
	} {
		if got := LooksLikeOurs(c, name); got != want {
			t.Errorf("LooksLikeOurs(%q) = %t", name, got)
		}
	}
}

func TestEditedFieldsIgnoresStatusWrites(t *testing.T) {
	w := newWorld()
	old := w.create(parentKind, "w", model.Tree{"spec": model.Tree{"a": 1, "b": 1}})
	status := w.patch(parentKind, "w", model.Tree{"status": model.Tree{"x": 1}, "metadata": model.Tree{"generation": 2}})
	edited := w.patch(parentKind, "w", model.Tree{"spec": model.Tree{"b": nil}, "metadata": model.Tree{"labels": model.Tree{"k": "v"}}})
	if got := EditedFields(old, status); len(got) > 0 {
		t.Errorf("a status write passes for an edit of %v", got)
	}
	if got, want := EditedFields(status, edited), []string{"metadata.labels.k", "spec.b"}; !slices.Equal(got, want) {
		t.Errorf("edited %v, want %v", got, want)
	}
}
