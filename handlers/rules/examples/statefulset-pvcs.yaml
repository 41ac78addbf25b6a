# yaml-language-server: $schema=../schema.json
# Deletes a StatefulSet's PVCs an hour after a scale-down, or after it is deleted and its Pods are
# gone. The StatefulSet opts in with a label, and its spec.selector must hold app: <its name>,
# which Kubernetes copies to the PVCs. The annotation overrides the hour.
version: 1
name: statefulset-pvcs
parent: {apiVersion: apps/v1, kind: StatefulSet, selector: example.com/pvc-cleanup=true}
finalizers: [{name: example.com/pvc-cleanup}]
children:
  pods:
    apiVersion: v1
    kind: Pod
    link: {label: app}
    metadataOnly: true
    finalize: child.metadata.ownerReferences.exists(owner, owner.uid == parent.metadata.uid)
  pvcs:
    apiVersion: v1
    kind: PersistentVolumeClaim
    link: {label: app}
    # The first PVC stays, even at 0 replicas. So does one whose Pod is still there, as a
    # scale-down stalls while a lower Pod is unhealthy.
    prune: >-
      parent.spec.?volumeClaimTemplates.orValue([]).exists(t,
        ordinal(child.metadata.name, t.metadata.name + '-' + parent.metadata.name) >=
        parent.spec.?ordinals.?start.orValue(0) + (parent.spec.replicas > 0 ? parent.spec.replicas : 1) &&
        !related.pods.exists(pod, child.metadata.name == t.metadata.name + '-' + pod.metadata.name))
    finalize: >-
      parent.spec.?volumeClaimTemplates.orValue([]).exists(t,
        ordinal(child.metadata.name, t.metadata.name + '-' + parent.metadata.name) >= 0)
    wave: 1
    delayFrom: parent.metadata.annotations[?'example.com/pvc-grace-period'].orValue('1h')
