package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

// Kind names a kind of object.
type Kind struct{ APIVersion, Kind string }

// Widget and Gadget are in every cluster: namespaced, with a status subresource, and with any
// fields in spec and status.
var (
	Widget = Kind{"test.outrigger.dev/v1", "Widget"}
	Gadget = Kind{"test.outrigger.dev/v1", "Gadget"}
)

// Built-in kinds.
var (
	ConfigMap      = Kind{"v1", "ConfigMap"}
	Namespace      = Kind{"v1", "Namespace"}
	Pod            = Kind{"v1", "Pod"}
	PVC            = Kind{"v1", "PersistentVolumeClaim"}
	Secret         = Kind{"v1", "Secret"}
	KubeService    = Kind{"v1", "Service"}
	ServiceAccount = Kind{"v1", "ServiceAccount"}
	StatefulSet    = Kind{"apps/v1", "StatefulSet"}
	Job            = Kind{"batch/v1", "Job"}
	CRDKind        = Kind{"apiextensions.k8s.io/v1", "CustomResourceDefinition"}
)

func (k Kind) gvk() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(k.APIVersion, k.Kind)
}

// Group is the kind's API group.
func (k Kind) Group() string { return k.gvk().Group }

// Plural is the resource name that CRD gives the kind.
func (k Kind) Plural() string { return strings.ToLower(k.Kind) + "s" }

// CRDName is the name of the kind's CRD, when CRD made it.
func (k Kind) CRDName() string { return k.Plural() + "." + k.Group() }

// CRDOptions shapes a generated CRD.
type CRDOptions struct {
	ClusterScoped       bool
	NoStatusSubresource bool
	// Schema is the openAPIV3Schema as one line of flow YAML; empty keeps every field.
	Schema string
}

// CRD returns the manifest of a small CRD.
func CRD(kind Kind, options CRDOptions) string {
	scope, subresources := "Namespaced", "{status: {}}"
	if options.ClusterScoped {
		scope = "Cluster"
	}
	if options.NoStatusSubresource {
		subresources = "{}"
	}
	if options.Schema == "" {
		const open = "{type: object, x-kubernetes-preserve-unknown-fields: true}"
		options.Schema = "{type: object, properties: {spec: " + open + ", status: " + open + "}}"
	}
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s}
spec:
  group: %s
  scope: %s
  names: {kind: %s, plural: %s}
  versions:
  - {name: %s, served: true, storage: true, subresources: %s, schema: {openAPIV3Schema: %s}}
`, kind.CRDName(), kind.Group(), scope, kind.Kind, kind.Plural(), kind.gvk().Version, subresources, options.Schema)
}

// UniqueKind returns a kind in a group that no other test has. It is not installed.
func (e *Env) UniqueKind(name string) Kind {
	return Kind{fmt.Sprintf("g%d.test.outrigger.dev/v1", e.Cluster.serial.Add(1)), name}
}

// NewKind installs a kind that no other test has.
func (e *Env) NewKind(name string, options CRDOptions) Kind {
	e.T.Helper()
	kind := e.UniqueKind(name)
	e.InstallCRDs(CRD(kind, options))
	return kind
}

// Upstream reads a file from the folder of the operators' real CRDs and samples that
// OUTRIGGER_UPSTREAM names. It returns "" when that is not set.
func Upstream(t T, path string) string {
	t.Helper()
	dir := os.Getenv("OUTRIGGER_UPSTREAM")
	if dir == "" {
		return ""
	}
	text, err := os.ReadFile(filepath.Join(dir, path))
	Must(t, err)
	return string(text)
}

// InstallCRDs creates the CRDs that the cluster lacks, and waits until their kinds are served.
// The first manifest of a name wins.
func (e *Env) InstallCRDs(manifests ...string) {
	e.T.Helper()
	for _, manifest := range manifests {
		for _, crd := range e.parse(manifest) {
			e.installCRD(crd)
		}
	}
}

func (e *Env) installCRD(crd *unstructured.Unstructured) {
	e.T.Helper()
	lock := e.Cluster.lockFor(crd.GetName())
	lock.Lock()
	defer lock.Unlock()
	crds := e.Resource(CRDKind)
	if _, err := crds.Get(context.Background(), crd.GetName(), metav1.GetOptions{}); err == nil {
		return
	}
	_, err := crds.Create(context.Background(), crd, metav1.CreateOptions{})
	Must(e.T, err)
	Eventually(e.T, "CRD "+crd.GetName()+" to be established", func() bool { return backdate(crds, crd.GetName()) })
	spec := newObject(crd).Field("spec")
	kind := Kind{spec.Get("group").Str + "/" + spec.Get("versions.#(served==true).name").Str, spec.Get("names.kind").Str}
	Eventually(e.T, kind.Kind+" to be served", func() bool {
		resource, err := e.resource(kind)
		if err == nil {
			_, err = resource.List(context.Background(), metav1.ListOptions{Limit: 1})
		}
		return err == nil
	})
}

// backdate makes an established CRD look old, because for five seconds after that the API
// server holds each create of the new kind for two.
func backdate(crds dynamic.ResourceInterface, name string) bool {
	crd, err := crds.Get(context.Background(), name, metav1.GetOptions{})
	if err != nil || !newObject(crd).Field(`status.conditions.#(type=="Established").status`).Bool() {
		return false
	}
	conditions, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "status", "conditions")
	for _, condition := range conditions.([]any) {
		condition.(map[string]any)["lastTransitionTime"] = time.Now().Add(-time.Minute).UTC().Format(time.RFC3339)
	}
	_, err = crds.UpdateStatus(context.Background(), crd, metav1.UpdateOptions{})
	return err == nil
}

func (e *Env) resource(kind Kind) (dynamic.ResourceInterface, error) {
	known, ok := e.Cluster.resources.Load(kind)
	if !ok {
		list, err := e.Cluster.Client.Discovery().ServerResourcesForGroupVersion(kind.APIVersion)
		if err != nil {
			return nil, fmt.Errorf("discover %s: %w", kind.APIVersion, err)
		}
		for _, resource := range list.APIResources {
			if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
				known = resource
			}
		}
		if known == nil {
			return nil, fmt.Errorf("%s has no kind %s", kind.APIVersion, kind.Kind)
		}
		e.Cluster.resources.Store(kind, known)
	}
	resource := known.(metav1.APIResource)
	client := e.Cluster.Dynamic.Resource(kind.gvk().GroupVersion().WithResource(resource.Name))
	if resource.Namespaced {
		return client.Namespace(e.Namespace), nil
	}
	return client, nil
}
