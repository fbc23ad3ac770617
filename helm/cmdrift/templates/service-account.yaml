{{- with .Values.serviceAccountAnnotations }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- merge (dict "name" (include "cmdrift.serviceAccount" $) "annotations" .) (include "cmdrift.metadata" $ | fromYaml) | toYaml | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
