package main

import (
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
)

const (
	// discoveryLag is how long discovery may trail a change to a CRD.
	discoveryLag = 2 * time.Second
	maxKindsAge  = 10 * time.Second
)

// cachedKinds asks the server only around a change to a CRD, so that polling it often is cheap.
// It serves one caller.
type cachedKinds struct {
	discovery.ServerResourcesInterface
	changed atomic.Int64 // Unix nanoseconds
	fetched time.Time
	lists   []*metav1.APIResourceList
}

func watchKinds(live discovery.ServerResourcesInterface, informers metadatainformer.SharedInformerFactory) (*cachedKinds, error) {
	kinds := &cachedKinds{ServerResourcesInterface: live}
	touch := func(any) { kinds.changed.Store(time.Now().UnixNano()) }
	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	_, err := informers.ForResource(crds).Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: touch, DeleteFunc: touch, UpdateFunc: func(_, crd any) { touch(crd) },
	})
	return kinds, err
}

func (k *cachedKinds) ServerPreferredResources() ([]*metav1.APIResourceList, error) {
	settled := time.Unix(0, k.changed.Load()).Add(discoveryLag)
	if k.fetched.After(settled) && time.Since(k.fetched) < maxKindsAge {
		return k.lists, nil
	}
	lists, err := k.ServerResourcesInterface.ServerPreferredResources()
	if err == nil {
		k.lists, k.fetched = lists, time.Now()
	}
	return lists, err
}
