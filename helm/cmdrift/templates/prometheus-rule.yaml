{{- $chosen := .Values.prometheusRule }}
{{- if $chosen.enabled }}
{{- /* The Prometheus Operator names a scrape job after its Service. */}}
{{- $release := printf "job=%q, namespace=%q" (include "cmdrift.name" .) .Release.Namespace }}
{{- $source := .Files.Get "files/alerts.yaml" | replace "job=\"cmdrift\"" $release | replace "docs/runbook.md" $chosen.runbookUrl | fromYaml }}
{{- $labels := merge (dict) $chosen.alertLabels (dict "namespace" .Release.Namespace "job" (include "cmdrift.name" .)) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- merge (include "cmdrift.metadata" . | fromYaml) (pick $chosen "labels") | toYaml | nindent 2 }}
spec:
  groups:
    {{- range $source.groups }}
    {{- $rules := list }}
    {{- range .rules }}
    {{- if not (has .alert $chosen.disabled) }}
    {{- $rules = mergeOverwrite . (dict "labels" (deepCopy $labels)) (get $chosen.overrides .alert | default dict) | append $rules }}
    {{- end }}
    {{- end }}
    - {{ dict "name" .name "rules" $rules | toYaml | indent 6 | trim }}
    {{- end }}
{{- end }}
