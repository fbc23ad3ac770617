{{- if (.Values.notify).enabled }}
{{- $notify := .Values.notify }}
{{- $labels := merge (include "cmdrift.identity" . | fromYaml) (dict "app.kubernetes.io/component" "notify") }}
{{- /* Its pod is the workers', with the webhook and with no volume for waiting records. */}}
{{- $env := append (.Values.extraEnv | default list) (dict "name" "CMDRIFT_WEBHOOK_URL_FILE" "value" "/etc/cmdrift-webhook/url") }}
{{- $own := dict "Values" (set (omit .Values "disk") "extraEnv" $env) "Release" .Release "Chart" .Chart }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- merge (dict "name" (printf "%s-notify" (include "cmdrift.name" .))) (include "cmdrift.metadata" . | fromYaml) | toYaml | nindent 2 }}
spec:
  replicas: 1
  minReadySeconds: 15 # It serves no probes: it exits on what it can't outlast.
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ merge (deepCopy $labels) .Values.podLabels | toJson }}
      annotations: {{ include "cmdrift.podAnnotations" . }}
    spec:
      {{- include "cmdrift.pod" $own | nindent 6 }}
        - name: webhook
          projected:
            defaultMode: 288 # 0440: for the pod's fsGroup.
            sources:
              - secret:
                  name: {{ required "Set notify.existingSecret, the Secret that holds the webhook's URL." $notify.existingSecret | quote }}
                  items: [{key: {{ $notify.key | default "url" | quote }}, path: url}]
      containers:
        - name: notify
          {{- include "cmdrift.container" $own | nindent 10 }}
            - {name: webhook, mountPath: /etc/cmdrift-webhook, readOnly: true}
          args:
            - notify
            {{- if regexMatch "^https?://" .Values.prometheusRule.runbookUrl }}
            - {{ printf "--runbook-url=%s" .Values.prometheusRule.runbookUrl | quote }}
            {{- end }}
            {{- range $notify.args }}
            {{- if contains "--webhook-url" . }}
            {{- fail "notify.args would show the webhook's URL. Name a Secret in notify.existingSecret." }}
            {{- end }}
            - {{ quote . }}
            {{- end }}
          resources: {{ $notify.resources | default dict | toJson }}
{{- end }}
