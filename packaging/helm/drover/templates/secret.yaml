{{- if eq (empty .Values.existingSecret) (empty .Values.secrets) }}
{{- fail "set either existingSecret or secrets, with ANTHROPIC_API_KEY and DASHBOARD_TOKEN" }}
{{- end }}
{{- with .Values.secrets }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "drover.name" $ }}
  labels: {{- include "drover.labels" $ | nindent 4 }}
data:
  {{- range $name, $value := . }}
  {{ $name | quote }}: {{ toString $value | b64enc | quote }}
  {{- end }}
{{- end }}
