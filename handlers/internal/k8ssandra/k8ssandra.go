// Package k8ssandra deletes the Stargates and Reapers that a K8ssandraCluster no longer asks for.
// It runs beside k8ssandra-operator, which gets to them only once every datacenter is ready.
package k8ssandra

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/outrigger-dev/outrigger/server"
)

const (
	clusterNameLabel      = "k8ssandra.io/cluster-name"
	clusterNamespaceLabel = "k8ssandra.io/cluster-namespace"

	stargates = "stargates"
	reapers   = "reapers"
)

// Controller declares no relation to datacenters, so the shim cannot touch one on its behalf.
func Controller() server.Controller {
	component := func(name, apiVersion, kind string) server.Relation {
		return server.Relation{
			Name: name, APIVersion: apiVersion, Kind: kind, Role: server.Child, IfInstalled: true,
			Link: server.LabelLink{Key: clusterNameLabel, NamespaceKey: clusterNamespaceLabel},
		}
	}
	return server.Controller{
		Name: "k8ssandra", APIVersion: "k8ssandra.io/v1alpha1", Kind: "K8ssandraCluster",
		Relations: []server.Relation{
			component(stargates, "stargate.k8ssandra.io/v1alpha1", "Stargate"),
			component(reapers, "reaper.k8ssandra.io/v1alpha1", "Reaper"),
		},
		HonorsDryRun: true,
		Prune:        prune,
	}
}

type reference struct{ Name, Namespace string }

type cluster struct {
	Metadata reference
	Spec     struct {
		Stargate  *struct{}
		Reaper    *struct{ ReaperRef reference }
		Cassandra struct{ Datacenters []datacenter }
	}
}

type datacenter struct {
	Metadata reference
	// DatacenterName is what Cassandra itself calls the datacenter.
	DatacenterName string
	Stargate       *struct{}
}

func prune(_ context.Context, r *server.Request, d *server.Decision) error {
	var c cluster
	if err := r.Parent.Decode(&c); err != nil {
		return server.Permanent(err)
	}
	var reasons []string
	for _, component := range []struct {
		relation string
		wanted   func(*server.Object, []datacenter) bool
	}{{stargates, c.wantsStargate}, {reapers, c.wantsReaper}} {
		for _, child := range r.Related(component.relation) {
			name := fmt.Sprintf("%s %s/%s", child.Kind, child.Namespace, child.Name)
			home, madeByOperator := c.datacenterOf(child)
			switch {
			case !madeByOperator:
				reasons = append(reasons, name+" stays, as it does not name both its cluster and its datacenter")
			case !component.wanted(child, c.datacenters(home)):
				d.Delete([]*server.Object{child})
				d.Event("RemovedFromSpec", fmt.Sprintf("Deleting %s: the spec asks for none in datacenter %q", name, home.Name))
				reasons = append(reasons, name+" is no longer in the spec")
			}
		}
	}
	d.SetReason(strings.Join(reasons, "; "))
	return nil
}

// datacenterOf reports false for an object that lacks what the operator puts on all of its own.
func (c *cluster) datacenterOf(child *server.Object) (reference, bool) {
	var object struct {
		Spec struct{ DatacenterRef reference }
	}
	if child.Decode(&object) != nil {
		return reference{}, false
	}
	home := object.Spec.DatacenterRef
	home.Namespace = cmp.Or(home.Namespace, child.Namespace)
	return home, home.Name != "" && child.Labels[clusterNamespaceLabel] == c.Metadata.Namespace
}

// datacenters returns the entries of the spec that home may mean: the exact ones, or else all
// that go by its name.
func (c *cluster) datacenters(home reference) []datacenter {
	var exact, namesakes []datacenter
	for _, dc := range c.Spec.Cassandra.Datacenters {
		switch {
		case c.resolve(dc.Metadata) == home:
			exact = append(exact, dc)
		case dc.Metadata.Name == home.Name || dc.DatacenterName == home.Name:
			namesakes = append(namesakes, dc)
		}
	}
	if len(exact) > 0 {
		return exact
	}
	return namesakes
}

func (c *cluster) wantsStargate(_ *server.Object, homes []datacenter) bool {
	if c.Spec.Stargate != nil {
		return c.keepsDatacenter(homes)
	}
	return slices.ContainsFunc(homes, func(dc datacenter) bool { return dc.Stargate != nil })
}

// wantsReaper leaves deploymentMode and stopped datacenters to the operator. Its versions choose
// the datacenter differently, and it would re-create what a wrong guess deleted.
func (c *cluster) wantsReaper(reaper *server.Object, homes []datacenter) bool {
	switch {
	case c.Spec.Reaper == nil:
		return false
	case c.Spec.Reaper.ReaperRef.Name != "":
		return c.resolve(c.Spec.Reaper.ReaperRef) == reference{Name: reaper.Name, Namespace: reaper.Namespace}
	default:
		return c.keepsDatacenter(homes)
	}
}

// keepsDatacenter takes a spec with no datacenter at all for a mistake rather than a removal.
func (c *cluster) keepsDatacenter(homes []datacenter) bool {
	return len(homes) > 0 || len(c.Spec.Cassandra.Datacenters) == 0
}

func (c *cluster) resolve(ref reference) reference {
	return reference{Name: ref.Name, Namespace: cmp.Or(ref.Namespace, c.Metadata.Namespace)}
}
