// Package pvccleanup deletes the PVCs that a scaled-down or deleted MysqlCluster leaves behind,
// after a grace period. It runs beside the bitpoke operator.
package pvccleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/outrigger-dev/outrigger/server"
)

const (
	finalizer    = "mysql.presslabs.org/pvc-cleanup"
	clusterLabel = "mysql.presslabs.org/cluster"

	claims               = "pvcs"
	ownedClaims          = "owned-pvcs"
	pods                 = "pods"
	ownedStatefulSets    = "owned-statefulsets"
	labelledStatefulSets = "statefulsets"

	// recheckInterval lets a held deletion notice that its namespace is going, which no event tells.
	recheckInterval = 10 * time.Second
)

// Controller does nothing for a cluster that sets no grace period.
func Controller() server.Controller {
	labelled := server.LabelLink{Key: clusterLabel}
	return server.Controller{
		Name: "pvc-cleanup", APIVersion: "mysql.presslabs.org/v1alpha1", Kind: "MysqlCluster",
		Finalizers: []server.Finalizer{{Name: finalizer, Manual: true}},
		Relations: []server.Relation{
			{Name: claims, APIVersion: "v1", Kind: "PersistentVolumeClaim", Role: server.Child, Link: labelled, MetadataOnly: true},
			// As children, these lose their owner reference when the cluster is orphaned. The
			// garbage collector would take them otherwise.
			{Name: ownedClaims, APIVersion: "v1", Kind: "PersistentVolumeClaim", Role: server.Child, Link: server.OwnerLink{}, Selector: clusterLabel, MetadataOnly: true},
			{Name: pods, APIVersion: "v1", Kind: "Pod", Role: server.Input, Link: labelled},
			server.Owned(ownedStatefulSets, "apps/v1", "StatefulSet"),
			{Name: labelledStatefulSets, APIVersion: "apps/v1", Kind: "StatefulSet", Role: server.Child, Link: labelled},
		},
		HonorsDryRun: true,
		Prune:        prune,
		Finalize:     finalize,
	}
}

func prune(_ context.Context, r *server.Request, d *server.Decision) error {
	c, err := readCluster(r)
	if err != nil {
		return err
	}
	grace, err := c.grace(d)
	if err != nil {
		d.SetReason("no PVC is deleted: " + err.Error())
		return nil
	}
	if c.Spec.Replicas == nil || *c.Spec.Replicas < 0 {
		d.SetReason("no PVC is deleted: spec.replicas is missing or negative")
		return nil
	}
	users, err := c.podsByClaim()
	if err != nil {
		return err
	}
	var reasons []string
	// Ordinal 0 holds the last copy of the data, even at zero replicas.
	for _, claim := range c.claimsFrom(claims, max(*c.Spec.Replicas, 1)) {
		if pod, inUse := users[claim.Name]; inUse && !claim.Deleting() {
			reasons = append(reasons, fmt.Sprintf("%s is still used by Pod %s", claim.Name, pod))
			continue
		}
		d.Delete([]*server.Object{claim}, server.After(grace))
		reasons = append(reasons, fmt.Sprintf("%s goes %s after the scale-down", claim.Name, grace))
	}
	d.SetReason(strings.Join(reasons, "; "))
	return nil
}

func finalize(_ context.Context, r *server.Request, d *server.Decision) error {
	switch {
	case r.Orphaning || r.Unprotected:
		d.SetReason("the PVCs are kept")
		d.Release()
		return nil
	case r.NamespaceTerminating:
		d.SetReason("the PVCs go with the namespace")
		d.Release()
		return nil
	}
	c, err := readCluster(r)
	if err != nil {
		return err
	}
	grace, err := c.grace(d)
	switch {
	case errors.Is(err, errNoGrace):
		d.Event("CleanupSkipped", "No PVC is deleted: "+err.Error())
		d.Release()
		return nil
	case err != nil:
		// Letting go would hand the old data to the next cluster of this name.
		d.SetReason(fmt.Sprintf("%v; or remove the finalizer %s to skip the cleanup", err, finalizer))
		d.RequeueAfter(recheckInterval)
		return nil
	}
	if stopped, err := c.stop(d); !stopped {
		return err
	}
	d.Delete(c.claimsFrom(claims, 0), server.After(grace))
	d.SetReason(fmt.Sprintf("the PVCs go %s after the last Pod", grace))
	d.Release()
	return nil
}

// grace reads the grace period, and warns of what defeats it.
func (c *cluster) grace(d *server.Decision) (time.Duration, error) {
	grace, err := gracePeriod(c.Spec.VolumeSpec.CleanupGracePeriod, c.request.Parent.Annotations)
	switch {
	case errors.Is(err, errNoGrace):
	case err != nil:
		d.Warn("InvalidGracePeriod", "No PVC is deleted: "+err.Error())
	case len(c.claimsFrom(ownedClaims, 0)) > 0:
		d.Warn("PVCsOwnedByCluster", "The PVCs are owned by the cluster, so the garbage collector and the operator can delete them "+
			"before the grace period ends. Remove their ownerReferences, and create clusters with spec.volumeSpec.keepAfterDelete: true")
	}
	return grace, err
}

// stop scales the cluster to zero, and reports whether nothing uses its volumes any more.
func (c *cluster) stop(d *server.Decision) (bool, error) {
	if scaled, err := c.scaleToZero(d); !scaled || err != nil {
		d.SetReason("scaling the cluster and its StatefulSet to 0")
		return false, err
	}
	users, err := c.podsByClaim()
	if err != nil {
		return false, err
	}
	running := c.members()
	for _, claim := range c.claimsFrom(claims, 0) {
		if pod, inUse := users[claim.Name]; inUse && !slices.Contains(running, pod) {
			running = append(running, pod)
		}
	}
	if len(running) > 0 {
		d.SetReason("waiting for Pods to go: " + strings.Join(running, ", "))
	}
	return len(running) == 0, nil
}
