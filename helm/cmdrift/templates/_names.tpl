{{/*
A DNS-1035 label, as a Service needs, and short enough for the replay Job's suffix.
A name that had to change ends in a hash of the original, so that two releases stay apart.
*/}}
{{- define "cmdrift.name" -}}
{{- $name := contains "cmdrift" .Release.Name | ternary .Release.Name (printf "%s-cmdrift" .Release.Name) -}}
{{- $legal := regexReplaceAll "^([0-9])" (replace "." "-" $name) "cmdrift-${1}" -}}
{{- if or (ne $legal $name) (gt (len $name) 47) -}}
{{ trunc 40 $legal }}-{{ sha256sum $name | trunc 6 }}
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

{{/* Empty for the namespace's default. */}}
{{- define "cmdrift.serviceAccount" -}}
{{ .Values.serviceAccountName | default (empty .Values.serviceAccountAnnotations | ternary "" (include "cmdrift.name" .)) }}
{{- end }}

{{- define "cmdrift.group" -}}
{{ .Values.kafka.group | default (printf "cmdrift-%s" .Values.kafka.topic) }}
{{- end }}
