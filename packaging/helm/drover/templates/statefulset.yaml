# A StatefulSet starts no second pod before the first has gone. Two supervisors would both run the schedules.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "drover.name" . }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ include "drover.name" . }}
  selector:
    matchLabels: {{- include "drover.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "drover.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ list .Values.files .Values.secrets | toJson | sha256sum | quote }}
    spec:
      # Jobs run in this pod, and have no business with the cluster.
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.stopTimeoutSeconds 60 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      initContainers:
        # The state and the workspaces lie beside the fleet's files, so those are copied to the volume.
        - name: files
          {{- include "drover.container" . | nindent 10 }}
          command: [sh, -ec, "mkdir -p /data/home /data/fleet; cp -RL --remove-destination /files/fleet/. /data/fleet"]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: files, mountPath: /files}
      containers:
        - name: drover
          {{- include "drover.container" . | nindent 10 }}
          args:
            - start
            - --web-host=0.0.0.0
            - --web-port={{ int .Values.ports.web }}
            - --stop-timeout={{ int .Values.stopTimeoutSeconds }}s
            - --log-format=json
          workingDir: /data/fleet
          env:
            - {name: HOME, value: /data/home}
          envFrom:
            - secretRef: {name: {{ .Values.existingSecret | default (include "drover.name" .) | quote }}}
          ports:
            {{- range $name, $port := .Values.ports }}
            - {name: {{ $name }}, containerPort: {{ int $port }}}
            {{- end }}
          # The first start after an upgrade may convert a long history.
          startupProbe: {httpGet: {path: /healthz, port: web}, periodSeconds: 5, timeoutSeconds: 6, failureThreshold: 180}
          readinessProbe: {httpGet: {path: /healthz, port: web}, timeoutSeconds: 6}
          # A restart costs the running jobs, so it takes five minutes of silence.
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 30
            timeoutSeconds: 6
            failureThreshold: 10
            terminationGracePeriodSeconds: 60
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: files
          configMap:
            name: {{ include "drover.name" . }}
            defaultMode: 0755
            items:
              {{- range $path, $_ := .Values.files }}
              - {key: {{ sha1sum $path | quote }}, path: {{ printf "fleet/%s" $path | quote }}}
              {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.persistence.size | quote }}}
