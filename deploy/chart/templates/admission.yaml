{{- $watched := include "outrigger.watched" . | fromJsonArray }}
{{- range include "outrigger.controllers" . | fromJson }}
{{- if and $.Values.admissionPolicy .admissionPolicy }}
{{- $name := printf "outrigger.%s.%s.%s" $.Release.Namespace $.Release.Name .name }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels: {{ include "outrigger.labels" $ }}
spec: {{- toYaml .admissionPolicy | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels: {{ include "outrigger.labels" $ }}
spec:
  policyName: {{ quote $name }}
  {{- /* A finalizer on a parent that no shim watches would never come off. */}}
  {{- if and $watched (not .clusterScoped) }}
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $watched }}}
  {{- end }}
{{- end }}
{{- end }}
