# yaml-language-server: $schema=../schema.json
# Deletes the PVCs of a MysqlCluster one grace period after a scale-down, and after its deletion
# if the user gave it the finalizer. A cluster that sets no grace period keeps them.
version: 1
name: pvc-cleanup-rules
parent: {apiVersion: mysql.presslabs.org/v1alpha1, kind: MysqlCluster}
finalizers: [{name: mysql.presslabs.org/pvc-cleanup, manual: true}]
inputs:
  pods: {apiVersion: v1, kind: Pod, link: {label: mysql.presslabs.org/cluster}, metadataOnly: true}
children:
  statefulSets: {apiVersion: apps/v1, kind: StatefulSet, link: {owner: true}}
  pvcs:
    apiVersion: v1
    kind: PersistentVolumeClaim
    link: {label: mysql.presslabs.org/cluster}
    # Ordinal 0 holds the last copy of the data.
    prune: >-
      cel.bind(n, ordinal(child.metadata.name, 'data-' + parent.metadata.name + '-mysql'),
        n > 0 && n >= parent.spec.?replicas.orValue(n + 1)) &&
      !related.pods.exists(pod, child.metadata.name == 'data-' + pod.metadata.name)
    finalize: ordinal(child.metadata.name, 'data-' + parent.metadata.name + '-mysql') >= 0
    delayFrom: >-
      parent.spec.?volumeSpec.?cleanupGracePeriod
      .or(parent.metadata.annotations[?'mysql.presslabs.org/cleanup-grace-period'])
shutdown:
  patch: {parent: {spec: {replicas: 0}}, statefulSets: {spec: {replicas: 0}}}
  until: related.pods.all(pod, ordinal(pod.metadata.name, parent.metadata.name + '-mysql') < 0)
