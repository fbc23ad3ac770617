{{- $replay := .Values.replay }}
{{- if $replay.enabled }}
{{- if kindIs "invalid" $replay.from }}
{{- $replay = set (deepCopy $replay) "from" (print "7d" (get (include "cmdrift.chosen" . | fromJson) "label_wait")) }}
{{- end }}
{{- /* A Job can't be changed, so whatever would change it gives a new name. */}}
{{- $hash := list $replay .Values.disk .Values.podLabels .Values.podAnnotations (include "cmdrift.pod" .) (include "cmdrift.container" .) (include "cmdrift.settings" .) .Chart.Version | toJson | sha256sum }}
{{- $name := printf "%s-replay-%s" (include "cmdrift.name" .) (trunc 8 $hash) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- merge (dict "name" $name) (include "cmdrift.metadata" . | fromYaml) | toYaml | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{ merge (include "cmdrift.identity" . | fromYaml) (dict "app.kubernetes.io/component" "replay") .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      {{- include "cmdrift.pod" . | nindent 6 }}
        - name: out
          persistentVolumeClaim:
            claimName: {{ required "Set replay.existingClaim, or the report would go with the pod." $replay.existingClaim | quote }}
      containers:
        - name: replay
          {{- include "cmdrift.container" . | nindent 10 }}
            - {name: out, mountPath: /out}
          args:
            - replay
            - --out=/out/{{ $name }}
            - --jobs={{ $replay.jobs }}
            {{- range $flag := list "from" "to" }}
            {{- with get $replay $flag | toJson | trimAll "\"" }}
            - {{ printf "--%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- range $replay.args }}
            - {{ quote . }}
            {{- end }}
          resources: {{ include "cmdrift.resources" (list . $replay.resources) }}
{{- end }}
