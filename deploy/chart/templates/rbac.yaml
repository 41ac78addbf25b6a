apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ quote .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "outrigger.labels" . }}
automountServiceAccountToken: false

{{- /* $grants holds verbs by namespace, where "" is the whole cluster, and by "group resource". */}}
{{- $grants := dict .Release.Namespace (dict "coordination.k8s.io leases" (list "create" "get" "update")) }}
{{- $watched := include "outrigger.watched" . | fromJsonArray }}
{{- range include "outrigger.controllers" . | fromJson }}
  {{- range $p := .permissions }}
    {{- $places := $watched }}
    {{- if or $p.clusterWide $p.namespace (not $watched) }}{{ $places = list (default "" $p.namespace) }}{{ end }}
    {{- range $places }}
      {{- $rules := get $grants . | default dict }}
      {{- $on := printf "%s %s" $p.apiGroup $p.resource }}
      {{- $_ := set $rules $on (concat (get $rules $on | default list) $p.verbs | uniq | sortAlpha) }}
      {{- $_ := set $grants . $rules }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $name := printf "outrigger:%s:%s" .Release.Namespace .Release.Name }}
{{- range $namespace, $rules := $grants }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{ include "outrigger.labels" $ }}
rules:
  {{- range $on, $verbs := $rules }}
  - apiGroups: [{{ splitList " " $on | first | quote }}]
    resources: [{{ splitList " " $on | last | quote }}]
    verbs: {{ toJson $verbs }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ quote $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{ include "outrigger.labels" $ }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote $.Release.Namespace }}, name: {{ quote $.Release.Name }}}
{{- end }}
