apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusters.cassandra.example.com}
spec:
  group: cassandra.example.com
  scope: Namespaced
  names: {kind: Cluster, plural: clusters}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [datacenters]
              properties:
                datacenters:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [name]
                    properties: {name: {type: string}, size: {type: integer}}
                stargate: {type: object, x-kubernetes-preserve-unknown-fields: true}
                reaper: {type: object, x-kubernetes-preserve-unknown-fields: true}
                vaultSeconds: {type: integer, minimum: 0, maximum: 240, description: How long the vault takes to answer.}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: datacenters.cassandra.example.com}
spec:
  group: cassandra.example.com
  scope: Namespaced
  names: {kind: Datacenter, plural: datacenters}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: stargates.cassandra.example.com}
spec:
  group: cassandra.example.com
  scope: Namespaced
  names: {kind: Stargate, plural: stargates}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: reapers.cassandra.example.com}
spec:
  group: cassandra.example.com
  scope: Namespaced
  names: {kind: Reaper, plural: reapers}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
