{{- if .Values.dashboard.enabled }}
{{- $name := printf "%s-dashboard" (include "cmdrift.name" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- merge (dict "name" $name) (include "cmdrift.metadata" . | fromYaml) (pick .Values.dashboard "labels" "annotations") | toYaml | nindent 2 }}
data:
  cmdrift.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
