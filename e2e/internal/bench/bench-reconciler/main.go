// Command bench-reconciler does the benchmark's work with controller-runtime, tuned as far as its
// stable options go.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/outrigger-dev/outrigger/e2e/internal/bench/work"
)

func main() {
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	r := &reconciler{}
	flags := flag.NewFlagSet("bench-reconciler", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "kubeconfig `file`")
	namespace := flags.String("namespace", "", "namespace to reconcile")
	workers := flags.Int("workers", 16, "reconciles at once")
	flags.IntVar(&r.tally.Expect, "expect", 0, "print a line once this many parents were reconciled")
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}
	log.SetLogger(logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil)))

	m, err := newManager(*kubeconfig, *namespace)
	if err != nil {
		return err
	}
	r.client = m.GetClient()
	err = m.GetFieldIndexer().IndexField(ctx, &corev1.ConfigMap{}, parentUIDLabel, func(child client.Object) []string {
		return []string{child.GetLabels()[parentUIDLabel]}
	})
	if err != nil {
		return err
	}
	// The predicates drop the echoes of our own finalizer, status and creates. A reconcile on one
	// of those could see a stale cache, and repeat a write.
	notCreated := predicate.Funcs{CreateFunc: func(event.CreateEvent) bool { return false }}
	err = builder.ControllerManagedBy(m).
		For(&Bundle{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.ConfigMap{}, handler.EnqueueRequestsFromMapFunc(parentOf), builder.WithPredicates(notCreated)).
		WithOptions(controller.Options{MaxConcurrentReconciles: *workers}).
		Complete(r)
	if err != nil {
		return err
	}
	return m.Start(ctx)
}

func newManager(kubeconfig, namespace string) (manager.Manager, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS, config.DisableCompression = -1, true
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	version := schema.GroupVersion{Group: work.Group, Version: work.Version}
	scheme.AddKnownTypes(version, &Bundle{}, &BundleList{})
	metav1.AddToGroupVersion(scheme, version)
	tracked, err := labels.Parse(parentUIDLabel)
	if err != nil {
		return nil, err
	}
	return manager.New(config, manager.Options{
		Scheme:  scheme,
		Metrics: metrics.Options{BindAddress: "127.0.0.1:0"},
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{namespace: {}},
			DefaultTransform:  cache.TransformStripManagedFields(),
			ByObject:          map[client.Object]cache.ByObject{&corev1.ConfigMap{}: {Label: tracked}},
		},
	})
}

func parentOf(_ context.Context, child client.Object) []reconcile.Request {
	key := client.ObjectKey{Namespace: child.GetNamespace(), Name: child.GetAnnotations()[parentAnnotation]}
	return []reconcile.Request{{NamespacedName: key}}
}
