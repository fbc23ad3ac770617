{{/* Short enough for the replay Job's suffix. A long name keeps a hash of what was cut. */}}
{{- define "cmdrift.name" -}}
{{- $name := contains "cmdrift" .Release.Name | ternary .Release.Name (printf "%s-cmdrift" .Release.Name) -}}
{{- if gt (len $name) 47 -}}
{{ trunc 40 $name }}-{{ sha256sum $name | trunc 6 }}
{{- else -}}
{{ $name }}
{{- end -}}
{{- end }}

{{- define "cmdrift.identity" -}}
app.kubernetes.io/name: cmdrift
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cmdrift.workers" -}}
{{ include "cmdrift.identity" . }}
app.kubernetes.io/component: worker
{{- end }}

{{- define "cmdrift.labels" -}}
{{ include "cmdrift.identity" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "cmdrift.metadata" -}}
name: {{ include "cmdrift.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "cmdrift.labels" . | nindent 2 }}
{{- end }}

{{- define "cmdrift.group" -}}
{{ .Values.kafka.group | default (printf "cmdrift-%s" .Values.kafka.topic) }}
{{- end }}
