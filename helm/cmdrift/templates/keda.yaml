{{- if .Values.keda.enabled }}
{{- $kafka := .Values.kafka }}
{{- $secrets := list }}
{{- range include "cmdrift.secrets" . | fromYaml }}
{{- if .keda }}{{ $secrets = dict "parameter" .keda "name" .name "key" .key | append $secrets }}{{ end }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "cmdrift.metadata" . | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "cmdrift.name" . }}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ .Values.keda.scaleDownSeconds }}}
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: {{ join "," $kafka.brokers | quote }}
        topic: {{ quote $kafka.topic }}
        consumerGroup: {{ include "cmdrift.group" . | quote }}
        lagThreshold: {{ int64 .Values.keda.lagThreshold | quote }}
        offsetResetPolicy: {{ .Values.settings.start | default "earliest" }}
        version: 2.1.0 # The oldest protocol that Kafka 4 supports; the default is 1.0.0.
        tls: {{ hasSuffix "SSL" $kafka.securityProtocol | ternary "enable" "disable" }}
        {{- if hasPrefix "SASL" $kafka.securityProtocol }}
        sasl: {{ get (dict "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" "OAUTHBEARER" "oauthbearer") $kafka.sasl.mechanism }}
        {{- end }}
        {{- with $kafka.sasl.awsRegion }}
        saslTokenProvider: aws_msk_iam
        awsRegion: {{ quote . }}
        {{- end }}
      {{- if or $secrets $kafka.sasl.awsRegion }}
      authenticationRef:
        name: {{ include "cmdrift.name" . }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "cmdrift.metadata" . | nindent 2 }}
spec:
  {{- if $kafka.sasl.awsRegion }}
  podIdentity: {provider: aws} # The role of KEDA's operator.
  {{- end }}
  secretTargetRef: {{ toJson $secrets }}
  {{- with include "cmdrift.kedaParameters" . | fromYaml }}
  configMapTargetRef:
    {{- range $parameter, $_ := . }}
    - {parameter: {{ $parameter }}, name: {{ include "cmdrift.name" $ }}, key: keda-{{ $parameter }}}
    {{- end }}
  {{- end }}
      {{- end }}
{{- end }}
