apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cmdrift.metadata" . | nindent 2 }}
data:
  cmdrift.toml: |
    {{- include "cmdrift.settings" . | trim | nindent 4 }}
  {{- range $parameter, $value := include "cmdrift.kedaParameters" . | fromYaml }}
  keda-{{ $parameter }}: {{ quote $value }}
  {{- end }}
