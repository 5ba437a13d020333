apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "drover.name" . }}
  labels: {{- include "drover.labels" . | nindent 4 }}
# A key cannot hold a slash, so the StatefulSet gives each file its path.
data:
  {{- range $path, $content := .Values.files }}
  {{ sha1sum $path | quote }}: {{ $content | quote }}
  {{- end }}
