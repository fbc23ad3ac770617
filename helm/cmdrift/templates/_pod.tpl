{{/* What the workers, notify and the replay Job share. Each list is left open, for them to add to. */}}

{{- define "cmdrift.pod" -}}
automountServiceAccountToken: false
# A Service named cmdrift-http would otherwise set CMDRIFT_HTTP_PORT.
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
{{- with include "cmdrift.serviceAccount" . }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
volumes:
  - name: tmp # Never in memory, since it holds the waiting records.
    {{- with (.Values.disk).storageClass }}
    ephemeral:
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          storageClassName: {{ quote . }}
          resources: {requests: {storage: {{ include "cmdrift.diskSize" $ }}}}
    {{- else }}
    emptyDir: {}
    {{- end }}
  - name: config
    projected:
      defaultMode: 288 # 0440: for the pod's fsGroup.
      sources:
        - configMap:
            name: {{ include "cmdrift.name" . }}
        {{- range $setting, $secret := include "cmdrift.secrets" . | fromYaml }}
        {{- if hasSuffix "_file" $setting }}
        - secret:
            name: {{ quote $secret.name }}
            items: [{key: {{ quote $secret.key }}, path: {{ $setting }}}]
        {{- end }}
        {{- end }}
  {{- range .Values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* A changed setting restarts a pod. So does a cloud role, which a pod gets only when it is created. */}}
{{- define "cmdrift.podAnnotations" -}}
{{ merge (dict "checksum/config" (list (include "cmdrift.settings" .) .Values.serviceAccountAnnotations | toJson | sha256sum)) .Values.podAnnotations | toJson }}
{{- end }}

{{- define "cmdrift.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [cmdrift]
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: CMDRIFT_CONFIG
    value: /etc/cmdrift/cmdrift.toml
  - name: TMPDIR
    value: /tmp
  - name: CMDRIFT_HTTP_HOST
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- range $setting, $secret := include "cmdrift.secrets" . | fromYaml }}
  - name: CMDRIFT_{{ upper $setting }}
    {{- if hasSuffix "_file" $setting }}
    value: /etc/cmdrift/{{ $setting }}
    {{- else }}
    valueFrom: {secretKeyRef: {{ pick $secret "name" "key" | toJson }}}
    {{- end }}
  {{- end }}
  {{- range .Values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/cmdrift, readOnly: true}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "cmdrift.diskSize" -}}
{{- $chosen := include "cmdrift.chosen" . | fromJson -}}
{{ (.Values.disk).size | default (or $chosen.label_wait $chosen.labels_topic | empty | ternary "1Gi" "10Gi") }}
{{- end }}

{{/*
Takes the root and a container's resources, and adds a request for the node's disk. That finds the
pod a node with room, where a limit would only evict it. The user's own figure stands.
*/}}
{{- define "cmdrift.resources" -}}
{{- $root := first . -}}
{{- $resources := last . | deepCopy -}}
{{- if not (or ($root.Values.disk).storageClass (dig "limits" "ephemeral-storage" "" $resources)) -}}
  {{- $resources = merge $resources (dict "requests" (dict "ephemeral-storage" (include "cmdrift.diskSize" $root))) -}}
{{- end -}}
{{ toJson $resources }}
{{- end }}
