package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/outrigger-dev/outrigger/shim/internal/model"
)

// clusterScoped are the built-in kinds that have no namespace.
var clusterScoped = strings.Fields(`APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding
	CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass MutatingAdmissionPolicy MutatingAdmissionPolicyBinding
	MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass PriorityLevelConfiguration ResourceSlice
	RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
	ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass`)

// world stands in for a cluster. It has no schemas, and no controllers but the one being played.
type world struct {
	objects map[model.Identity]*model.Object
	// namespaced is what the given CRDs say.
	namespaced map[model.GroupKind]bool
	version    int
}

func newWorld(manifests []Manifest, namespace string) (*world, error) {
	w := &world{objects: map[model.Identity]*model.Object{}, namespaced: map[model.GroupKind]bool{}}
	for _, m := range manifests {
		if textAt(m.body, "kind") == "CustomResourceDefinition" {
			w.namespaced[model.GroupKind{Group: textAt(m.body, "spec", "group"), Kind: textAt(m.body, "spec", "names", "kind")}] = textAt(m.body, "spec", "scope") != "Cluster"
		}
	}
	origins := map[model.Identity]string{}
	for _, m := range manifests {
		o := w.add(m.body, namespace)
		id := o.Ref().Identity()
		if origins[id] != "" {
			return nil, fmt.Errorf("%s is given twice, at %s and at %s", o, origins[id], m.origin)
		}
		origins[id] = m.origin
	}
	for _, o := range w.sorted() {
		w.linkOwners(o)
	}
	return w, nil
}

// add stores an object as live and not paused, so that it goes through every phase.
func (w *world) add(body model.Tree, namespace string) *model.Object {
	kind, metadata := w.kind(textAt(body, "apiVersion"), textAt(body, "kind")), model.Subtree(body, "metadata")
	if metadata["namespace"] = cmp.Or(textAt(metadata, "namespace"), namespace); !kind.Namespaced {
		delete(metadata, "namespace")
	}
	delete(metadata, "deletionTimestamp")
	annotations, _ := metadata["annotations"].(model.Tree)
	delete(annotations, model.AnnotationPaused)
	return w.store(kind, body)
}

// linkOwners gives owner references the UIDs that a person who writes a manifest cannot know.
func (w *world) linkOwners(o *model.Object) {
	var owners []any
	for _, reference := range o.Owners() {
		owner, _ := model.Decode(reference).(model.Tree)
		id := model.Identity{
			GroupKind: model.GroupKind{Group: model.Group(textAt(owner, "apiVersion")), Kind: textAt(owner, "kind")},
			Key:       model.Key{Namespace: o.Namespace, Name: textAt(owner, "name")},
		}
		if found := cmp.Or(w.objects[id], w.objects[model.Identity{GroupKind: id.GroupKind, Key: model.Key{Name: id.Name}}]); found != nil {
			owner["uid"] = found.UID
		}
		owners = append(owners, owner)
	}
	if owners != nil {
		w.patch(o.Ref(), model.Tree{"metadata": model.Tree{"ownerReferences": owners}})
	}
}

func (w *world) clone() *world { return &world{maps.Clone(w.objects), w.namespaced, w.version} }

func isBuiltIn(apiVersion string) bool {
	group := model.Group(apiVersion)
	return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// kind takes a custom kind for namespaced unless its CRD was given.
func (w *world) kind(apiVersion, name string) *model.Kind {
	namespaced, known := w.namespaced[model.GroupKind{Group: model.Group(apiVersion), Kind: name}]
	if !known {
		namespaced = !isBuiltIn(apiVersion) || !slices.Contains(clusterScoped, name)
	}
	return &model.Kind{APIVersion: apiVersion, Kind: name, Resource: strings.ToLower(name), Namespaced: namespaced, HasStatus: true}
}

func (w *world) knowsScope(kind *model.Kind) bool {
	_, known := w.namespaced[kind.GroupKind()]
	return known || isBuiltIn(kind.APIVersion)
}

func (w *world) store(kind *model.Kind, body model.Tree) *model.Object {
	w.version++
	metadata := model.Subtree(body, "metadata")
	metadata["resourceVersion"] = strconv.Itoa(w.version)
	for field, value := range (model.Tree{
		"uid": fmt.Sprintf("00000000-0000-4000-8000-%012d", w.version), "generation": 1, "creationTimestamp": time.Now().UTC().Format(time.RFC3339),
	}) {
		if metadata[field] == nil || metadata[field] == any("") {
			metadata[field] = value
		}
	}
	o := parse(kind, model.Encode(body), false)
	w.objects[o.Ref().Identity()] = o
	return o
}

// parse is for JSON that is known to have metadata.
func parse(kind *model.Kind, text string, metadataOnly bool) *model.Object {
	o, _ := model.Parse(kind, text, metadataOnly)
	return o
}

func (w *world) get(ref model.Ref) *model.Object { return w.objects[ref.Identity()] }

func (w *world) remove(ref model.Ref) { delete(w.objects, ref.Identity()) }

// patch merges, and creates an absent object. Applies are played this way too.
func (w *world) patch(ref model.Ref, patch model.Tree) {
	body := model.Tree{}
	old := w.get(ref)
	if old != nil {
		body = model.DecodeTree(old.JSON)
	}
	spec := model.Encode(body["spec"])
	if merge(body, patch); old != nil && model.Encode(body["spec"]) != spec {
		model.Subtree(body, "metadata")["generation"] = json.Number(strconv.FormatInt(old.Generation+1, 10))
	}
	w.store(ref.Kind, body)
}

func merge(into, patch model.Tree) {
	for key, value := range patch {
		switch value := value.(type) {
		case nil:
			delete(into, key)
		case model.Tree:
			merge(model.Subtree(into, key), value)
		default:
			into[key] = value
		}
	}
}

func (w *world) sorted() []*model.Object {
	return slices.SortedFunc(maps.Values(w.objects), func(a, b *model.Object) int {
		return cmp.Or(cmp.Compare(a.Kind.Kind, b.Kind.Kind), a.Compare(b.Key))
	})
}

// list returns the wanted objects of a kind, sorted by key and in the declared version.
func (w *world) list(kind *model.Kind, metadataOnly bool, wanted func(*model.Object) bool) (objects []*model.Object) {
	of := kind.GroupKind()
	for id, o := range w.objects {
		if id.GroupKind == of && wanted(o) {
			objects = append(objects, parse(kind, o.JSON, metadataOnly))
		}
	}
	model.Sort(objects)
	return objects
}

func (w *world) parentsOf(c *model.Controller) []*model.Object {
	return w.list(w.kind(c.ApiVersion, c.Kind), false, c.Selects)
}

// observe shows what the shim would, by the relations' own predicates.
func (w *world) observe(c *model.Controller, ref model.Ref) *model.Observation {
	parent := parse(ref.Kind, w.get(ref).JSON, c.MetadataOnly)
	seen := &model.Observation{Controller: c, Parent: parent}
	for _, r := range c.Relations {
		kind := w.kind(r.ApiVersion, r.Kind)
		var named []model.Key
		if r.GetNamedBy() != nil {
			holders := []*model.Object{parent}
			if r.Source != nil {
				holders = seen.Related[r.Source.Index]
			}
			for _, holder := range holders {
				named = append(named, r.Named(holder, kind)...)
			}
		}
		related := w.list(kind, r.MetadataOnly, func(o *model.Object) bool {
			return r.Selects(o) && (slices.Contains(named, o.Key) || r.Names(o, parent) && (r.Role == model.Input || o.UID != parent.UID))
		})
		for _, key := range named {
			if model.Find(related, key) == nil {
				seen.Unmatched = append(seen.Unmatched, key.Name)
			}
		}
		seen.Kinds, seen.Related = append(seen.Kinds, kind), append(seen.Related, related)
	}
	return seen
}

// finish gives a child the status that its own controller would, were all to go well.
func (w *world) finish(child model.Ref) {
	o := w.get(child)
	status, conditions := model.Tree{"observedGeneration": o.Generation}, []string{"Ready", "Available"}
	if spec, _ := model.DecodeTree(o.JSON)["spec"].(model.Tree); spec["replicas"] != nil {
		for _, field := range []string{"replicas", "readyReplicas", "availableReplicas", "updatedReplicas"} {
			status[field] = spec["replicas"]
		}
	}
	switch o.Kind.Kind {
	case "Job":
		status, conditions = model.Tree{"succeeded": 1, "completionTime": time.Now().UTC().Format(time.RFC3339)}, []string{"Complete"}
	case "Pod":
		status, conditions = model.Tree{"phase": "Succeeded"}, nil
	case "ConfigMap", "Secret":
		return
	}
	list := []any{}
	for _, condition := range conditions {
		list = append(list, model.Tree{"type": condition, "status": "True"})
	}
	status["conditions"] = list
	w.patch(child, model.Tree{"status": status})
}
