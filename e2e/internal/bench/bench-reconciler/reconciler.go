package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/outrigger-dev/outrigger/e2e/internal/bench/work"
)

// Children have no owner reference, or foreground deletion would defeat their order.
const (
	parentUIDLabel   = work.Group + "/parent-uid"
	parentAnnotation = work.Group + "/parent"
)

type reconciler struct {
	client client.Client
	tally  work.Tally
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	defer r.tally.Saw(request.Name)
	var parent Bundle
	if err := r.client.Get(ctx, request.NamespacedName, &parent); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	var children corev1.ConfigMapList
	err := r.client.List(ctx, &children, client.InNamespace(parent.Namespace),
		client.MatchingFields{parentUIDLabel: string(parent.UID)}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return reconcile.Result{}, err
	}
	if parent.DeletionTimestamp != nil {
		return reconcile.Result{}, r.finalize(ctx, &parent, children.Items)
	}
	return reconcile.Result{}, r.sync(ctx, &parent, children.Items)
}

func (r *reconciler) sync(ctx context.Context, parent *Bundle, children []corev1.ConfigMap) error {
	if !controllerutil.ContainsFinalizer(parent, work.Finalizer) {
		if err := r.patchFinalizer(ctx, parent, controllerutil.AddFinalizer); err != nil {
			return err
		}
	}
	existing := make(map[string]*corev1.ConfigMap, len(children))
	for i := range children {
		existing[children[i].Name] = &children[i]
	}
	payload := work.Payload(parent.Spec.Revision)
	for i := range parent.Spec.Children {
		name := work.ChildName(parent.Name, i)
		if err := r.ensure(ctx, parent, name, payload, existing[name]); err != nil {
			return err
		}
	}
	status := work.Status{ObservedGeneration: parent.Generation, Children: parent.Spec.Children}
	if parent.Status == status {
		return nil
	}
	parent.Status = status
	return r.client.Status().Update(ctx, parent)
}

func (r *reconciler) ensure(ctx context.Context, parent *Bundle, name, payload string, cached *corev1.ConfigMap) error {
	if cached != nil && cached.Data[work.PayloadKey] == payload {
		return nil
	}
	data := map[string]string{work.PayloadKey: payload}
	if cached != nil {
		child := cached.DeepCopy()
		child.Data = data
		return r.client.Update(ctx, child)
	}
	return r.client.Create(ctx, &corev1.ConfigMap{Data: data, ObjectMeta: metav1.ObjectMeta{
		Namespace: parent.Namespace, Name: name,
		Labels:      map[string]string{parentUIDLabel: string(parent.UID)},
		Annotations: map[string]string{parentAnnotation: parent.Name},
	}})
}

// finalize deletes the lowest wave that is left. Its going triggers the next reconcile.
func (r *reconciler) finalize(ctx context.Context, parent *Bundle, children []corev1.ConfigMap) error {
	if !controllerutil.ContainsFinalizer(parent, work.Finalizer) {
		return nil
	}
	if len(children) == 0 {
		return client.IgnoreNotFound(r.patchFinalizer(ctx, parent, controllerutil.RemoveFinalizer))
	}
	lowest := work.Waves
	for i := range children {
		lowest = min(lowest, work.Wave(children[i].Name))
	}
	for i := range children {
		child := &children[i]
		if work.Wave(child.Name) != lowest || child.DeletionTimestamp != nil {
			continue
		}
		if err := r.client.Delete(ctx, child, client.Preconditions{UID: &child.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (r *reconciler) patchFinalizer(ctx context.Context, parent *Bundle, edit func(client.Object, string) bool) error {
	patch := client.MergeFromWithOptions(parent.deepCopy(), client.MergeFromWithOptimisticLock{})
	edit(parent, work.Finalizer)
	return r.client.Patch(ctx, parent, patch)
}
