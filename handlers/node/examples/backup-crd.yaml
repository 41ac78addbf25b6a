apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: stores.backup.example.com}
spec:
  group: backup.example.com
  scope: Namespaced
  names: {kind: Store, plural: stores}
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
            # The name must do for a Service, and leave room for the suffixes of a StatefulSet and a Job.
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 50, pattern: "^[a-z][-a-z0-9]*$"}
            spec:
              type: object
              required: [backupClaim]
              properties:
                backupClaim: {type: string}
                maxMemoryBytes: {type: integer, format: int64, default: 0}
            status:
              type: object
              properties:
                maxMemoryBytes: {type: integer, format: int64}
