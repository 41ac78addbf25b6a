package bench

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/outrigger-dev/outrigger/e2e/internal/bench/work"
	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
)

const parentSchema = `{type: object, properties: {` +
	`spec: {type: object, properties: {children: {type: integer}, revision: {type: integer}, fault: {type: string}}}, ` +
	`status: {type: object, properties: {observedGeneration: {type: integer}, children: {type: integer}, clock: {type: integer}}}}}`

var (
	parentResource = schema.GroupVersionResource{Group: work.Group, Version: work.Version, Resource: "bundles"}
	usualSpec      = work.Spec{Children: work.Waves}
)

type clients struct {
	dynamic dynamic.Interface
	core    corev1client.CoreV1Interface
}

func newClients(config *rest.Config, wrap transport.WrapperFunc) clients {
	config = rest.CopyConfig(config)
	config.WrapTransport, config.DisableCompression, config.ContentType = wrap, true, runtime.ContentTypeProtobuf
	return clients{dynamic.NewForConfigOrDie(config), corev1client.NewForConfigOrDie(config)}
}

// arena is a fresh namespace, in which the driver acts and watches what comes of it.
type arena struct {
	*observer
	b        *bench
	env      *harness.Env
	ctx      context.Context
	close    func()
	parents  dynamic.ResourceInterface
	children corev1client.ConfigMapInterface
}

func (b *bench) newArena() *arena {
	a := &arena{b: b, env: b.cluster.NewEnv(b.t)}
	a.ctx, a.close = context.WithCancel(context.Background())
	b.t.Cleanup(a.close)
	a.parents = b.driver.dynamic.Resource(parentResource).Namespace(a.env.Namespace)
	a.children = b.driver.core.ConfigMaps(a.env.Namespace)
	a.observer = observe(a.ctx, b.t, a.parents, a.children)
	return a
}

func names(prefix string, count int) []string {
	all := make([]string, count)
	for i := range all {
		all[i] = prefix + strconv.Itoa(i)
	}
	return all
}

func (a *arena) each(workers int, names []string, do func(name string) error) {
	var group errgroup.Group
	group.SetLimit(workers)
	for _, name := range names {
		group.Go(func() error { return do(name) })
	}
	harness.Must(a.b.t, group.Wait())
}

func newParent(name string, spec work.Spec) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": work.APIVersion, "kind": work.Kind, "metadata": map[string]any{"name": name}, "spec": spec,
	}}
}

func (a *arena) create(parents []string, spec work.Spec) {
	a.each(a.b.Workers, parents, func(name string) error {
		_, err := a.parents.Create(a.ctx, newParent(name, spec), metav1.CreateOptions{})
		return err
	})
}

func (a *arena) delete(parents []string) {
	a.each(a.b.Workers, parents, func(name string) error { return a.parents.Delete(a.ctx, name, metav1.DeleteOptions{}) })
}

// populate fills an empty arena, and returns when the contender has done its part.
func (a *arena) populate(parents []string, spec work.Spec) {
	a.create(parents, spec)
	a.awaitSettled(len(parents), len(parents)*spec.Children)
}

func (a *arena) depopulate(parents []string) {
	a.delete(parents)
	a.awaitEmpty()
}

// warmUp takes one parent through its life, which shows that the contender is ready.
func (a *arena) warmUp() {
	parent := []string{"warm-up"}
	a.populate(parent, usualSpec)
	a.depopulate(parent)
	quiesce()
}

func (a *arena) setSpec(parent, field string, value int) {
	patch := fmt.Appendf(nil, `{"spec":{%q:%d}}`, field, value)
	_, err := a.parents.Patch(a.ctx, parent, types.MergePatchType, patch, metav1.PatchOptions{})
	harness.Must(a.b.t, err)
}

// edit revises a parent, and returns how long it was until its first child was seen to follow.
func (a *arena) edit(parent string, revision int) time.Duration {
	payload, start := work.Payload(revision), time.Now()
	follows := func(index int) bool { return a.payloads[work.ChildName(parent, index)] == payload }
	a.setSpec(parent, "revision", revision)
	a.await(parent+" to follow an edit", func() bool { return follows(0) })
	took := time.Since(start)
	a.await(parent+" to settle", func() bool {
		life := a.lives[parent]
		return life.settled && life.revision == int64(revision) && follows(usualSpec.Children-1)
	})
	// The next edit should not meet this one's echoes.
	time.Sleep(5 * time.Millisecond)
	return took
}

// verifyPopulated reads the cluster live, and fails unless it holds just what the parents ask for.
func (a *arena) verifyPopulated(parents []string, spec work.Spec) {
	t := a.b.t
	stored, err := a.parents.List(a.ctx, metav1.ListOptions{})
	harness.Must(t, err)
	children, err := a.children.List(a.ctx, metav1.ListOptions{})
	harness.Must(t, err)
	if len(stored.Items) != len(parents) || len(children.Items) != len(parents)*spec.Children {
		t.Fatalf("found %d parents and %d children, want %d with %d each", len(stored.Items), len(children.Items), len(parents), spec.Children)
	}
	missing := map[string]bool{}
	for _, parent := range stored.Items {
		if !settled(&parent) || !slices.Equal(parent.GetFinalizers(), []string{work.Finalizer}) {
			t.Fatalf("parent %s is not settled: %v", parent.GetName(), parent.Object)
		}
		for i := range spec.Children {
			missing[work.ChildName(parent.GetName(), i)] = true
		}
	}
	for _, child := range children.Items {
		if !missing[child.Name] || child.Data[work.PayloadKey] != work.Payload(spec.Revision) {
			t.Fatalf("child %s is not what its parent asks for: %.40q", child.Name, child.Data)
		}
	}
}

// verifyEmptied fails unless everything is gone, and went in order.
func (a *arena) verifyEmptied() {
	a.verifyPopulated(nil, usualSpec)
	harness.Must(a.b.t, a.checkOrder())
}
