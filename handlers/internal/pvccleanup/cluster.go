package pvccleanup

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/outrigger-dev/outrigger/server"
)

// cluster is a MysqlCluster, with the objects that the operator made for it.
type cluster struct {
	request *server.Request
	Spec    struct {
		Replicas   *int
		VolumeSpec struct{ CleanupGracePeriod json.RawMessage }
	}
}

func readCluster(r *server.Request) (*cluster, error) {
	c := &cluster{request: r}
	if err := r.Parent.Decode(c); err != nil {
		return nil, server.Permanent(err)
	}
	return c, nil
}

func (c *cluster) statefulSetName() string { return c.request.Parent.Name + "-mysql" }

func (c *cluster) claimName(podName string) string { return "data-" + podName }

// claimsFrom returns the relation's data volumes from an ordinal up. Other PVCs may carry the
// cluster's label, and are not ours to delete.
func (c *cluster) claimsFrom(relation string, lowest int) []*server.Object {
	var found []*server.Object
	for _, claim := range c.request.Related(relation) {
		if n, ok := ordinal(claim.Name, c.claimName(c.statefulSetName())); ok && n >= lowest {
			found = append(found, claim)
		}
	}
	return found
}

// ordinal reads the n of "<base>-<n>", written as a StatefulSet writes it.
func ordinal(name, base string) (int, bool) {
	n, err := strconv.Atoi(strings.TrimPrefix(name, base+"-"))
	return n, err == nil && n >= 0 && name == fmt.Sprintf("%s-%d", base, n)
}

// members returns the names of the StatefulSet's Pods.
func (c *cluster) members() []string {
	var found []string
	for _, pod := range c.request.Related(pods) {
		if _, ok := ordinal(pod.Name, c.statefulSetName()); ok {
			found = append(found, pod.Name)
		}
	}
	return found
}

// podsByClaim names a Pod for each PVC that is in use.
func (c *cluster) podsByClaim() (map[string]string, error) {
	users := map[string]string{}
	for _, object := range c.request.Related(pods) {
		var pod struct {
			Spec struct {
				Volumes []struct{ PersistentVolumeClaim struct{ ClaimName string } }
			}
			Status struct{ Phase string }
		}
		if err := object.Decode(&pod); err != nil {
			return nil, err
		}
		if pod.Status.Phase == "Succeeded" || pod.Status.Phase == "Failed" {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			users[volume.PersistentVolumeClaim.ClaimName] = object.Name
		}
	}
	// A member counts in any phase, as the StatefulSet starts a failed one again.
	for _, member := range c.members() {
		users[c.claimName(member)] = member
	}
	return users, nil
}

// scaleToZero reports whether the cluster and its StatefulSet are both at zero already. It takes
// both: the operator copies the cluster's count to the StatefulSet, and may not be running.
func (c *cluster) scaleToZero(d *server.Decision) (bool, error) {
	zero := map[string]any{"spec": map[string]int{"replicas": 0}}
	done := isZero(c.Spec.Replicas)
	if !done {
		if err := d.PatchParent(zero); err != nil {
			return false, err
		}
	}
	for _, relation := range []string{ownedStatefulSets, labelledStatefulSets} {
		object := c.request.Find(relation, c.statefulSetName())
		if object == nil || object.Deleting() {
			continue
		}
		var set struct{ Spec struct{ Replicas *int } }
		if err := object.Decode(&set); err != nil || isZero(set.Spec.Replicas) {
			return done, err
		}
		return false, d.Apply(relation, object.Name, zero)
	}
	return done, nil
}

func isZero(replicas *int) bool { return replicas != nil && *replicas == 0 }
