{{- if .Values.keda.enabled }}
{{- $kafka := .Values.kafka }}
{{- $keda := .Values.keda }}
{{- $group := include "cmdrift.group" . }}
{{- $chosen := include "cmdrift.chosen" . | fromJson }}
{{- $isSampled := lt ($chosen.sample_share | default 1 | float64) 1.0 }}
{{- $hasStreams := has $chosen.stream_by (list "partition" "key") }}
{{- $hasOneLearner := and (eq (get $chosen "stream_by") "topic") (not $isSampled) }}
{{- /*
Each topic whose lag more workers can work off. Without a join stage, the inputs' offsets already
include what waits in a relay. With one they don't, but one stream's relay has only one reader.
*/}}
{{- $lags := list }}
{{- range list $kafka.topic $chosen.labels_topic | compact }}
{{- $lags = dict "topic" . "threshold" $keda.lagThreshold "start" ($chosen.start | default "earliest") | append $lags }}
{{- end }}
{{- if or $isSampled (and $chosen.labels_topic $hasStreams) }}
{{- range ternary (list "join" "learn") (list "join") $hasStreams }}
{{- $lags = dict "topic" (printf "%s-%s-relay" $group .) "threshold" $keda.relayLagThreshold "start" "earliest" | append $lags }}
{{- end }}
{{- end }}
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
  minReplicaCount: {{ $keda.minReplicas }}
  maxReplicaCount: {{ $keda.maxReplicas | default (ternary 3 12 $hasOneLearner | max $keda.minReplicas) }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: {{ $keda.scaleDownSeconds }}}
  triggers:
    {{- range $lags }}
    - type: kafka
      metadata:
        bootstrapServers: {{ join "," $kafka.brokers | quote }}
        topic: {{ quote .topic }}
        consumerGroup: {{ quote $group }}
        lagThreshold: {{ int64 .threshold | quote }}
        offsetResetPolicy: {{ .start }}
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
        name: {{ include "cmdrift.name" $ }}
      {{- end }}
    {{- end }}
{{- if or $secrets $kafka.sasl.awsRegion }}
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
