# yaml-language-server: $schema=../schema.json
# Keeps a labelled Secret for as long as a Pod mounts it. The handler never sees the Secret's data.
version: 1
name: secret-in-use
parent: {apiVersion: v1, kind: Secret, selector: example.com/protect=true, metadataOnly: true}
finalizers:
  - name: example.com/secret-in-use
referrers:
  pods:
    apiVersion: v1
    kind: Pod
    link:
      field:
        - spec.volumes[*].secret.secretName
        - spec.volumes[*].projected.sources[*].secret.name
