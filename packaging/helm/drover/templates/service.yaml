apiVersion: v1
kind: Service
metadata:
  name: {{ include "drover.name" . }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  selector: {{- include "drover.labels" . | nindent 4 }}
  # While a stop waits for jobs, drover still takes webhooks and approvals.
  publishNotReadyAddresses: true
  ports:
    {{- range $name, $port := .Values.ports }}
    - {name: {{ $name }}, port: {{ int $port }}, targetPort: {{ $name }}}
    {{- end }}
