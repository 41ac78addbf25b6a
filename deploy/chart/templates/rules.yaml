{{- with .Values.handler.rules }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-rules" $.Release.Name | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ include "outrigger.labels" $ }}
data:
  {{- range $name, $text := . }}
  {{- /* Go's quoting is YAML's too, and keeps every character as it is. */}}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
{{- end }}
