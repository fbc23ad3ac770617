apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cmdrift.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  minReadySeconds: 15 # Each new pod is a rebalance, so space them out.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "cmdrift.workers" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "cmdrift.workers" . | fromYaml) .Values.podLabels | toJson }}
      annotations: {{ include "cmdrift.podAnnotations" . }}
    spec:
      {{- include "cmdrift.pod" . | nindent 6 }}
      containers:
        - name: worker
          {{- include "cmdrift.container" . | nindent 10 }}
          args: [run]
          ports:
            - {name: http, containerPort: {{ .Values.port }}}
          resources: {{ include "cmdrift.resources" (list . .Values.resources) }}
          {{- range $probe, $path := dict "startupProbe" "/healthz" "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}: {{ merge (dict "httpGet" (dict "path" $path "port" "http")) (get $.Values $probe) | toJson }}
          {{- end }}
