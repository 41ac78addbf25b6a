# yaml-language-server: $schema=../schema.json
# Deletes a Stargate or Reaper as soon as it leaves the spec of its K8ssandraCluster.
version: 1
name: k8ssandra-rules
parent: {apiVersion: k8ssandra.io/v1alpha1, kind: K8ssandraCluster}
children:
  stargates:
    <<: &component
      link: {label: k8ssandra.io/cluster-name, namespaceLabel: k8ssandra.io/cluster-namespace}
      selector: k8ssandra.io/cluster-namespace
      ifInstalled: true
    apiVersion: stargate.k8ssandra.io/v1alpha1
    kind: Stargate
    prune: >-
      !has(parent.spec.stargate) && !parent.spec.cassandra.datacenters.exists(dc, has(dc.stargate) &&
      child.spec.datacenterRef.name in [dc.metadata.name, dc.?datacenterName.orValue(dc.metadata.name)])
  reapers:
    <<: *component
    apiVersion: reaper.k8ssandra.io/v1alpha1
    kind: Reaper
    # With reaperRef the operator makes no Reaper, so only the one that it names stays.
    prune: "!has(parent.spec.reaper) || !(parent.spec.reaper.?reaperRef.?name.orValue('') in ['', child.metadata.name])"
