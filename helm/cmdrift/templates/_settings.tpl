{{/* cmdrift.toml. Values go through JSON, since toToml would write 500 as 500.0. */}}
{{- define "cmdrift.settings" -}}
{{- range $name, $value := include "cmdrift.chosen" . | fromJson }}
{{ $name }} = {{ kindIs "map" $value | ternary (toJson $value) $value | toJson }}
{{- end }}
{{- end }}

{{/* The workers' settings as JSON, whether they have a value of their own or stand under `settings`. */}}
{{- define "cmdrift.chosen" -}}
{{- $kafka := .Values.kafka -}}
{{- $settings := dict
  "brokers" (join "," $kafka.brokers | required "Set kafka.brokers, as a list of HOST:PORT.")
  "topic" (required "Set kafka.topic." $kafka.topic)
  "group" (include "cmdrift.group" .)
  "security_protocol" $kafka.securityProtocol
  "http_port" .Values.port
-}}
{{- if hasPrefix "SASL" $kafka.securityProtocol -}}
  {{- $_ := set $settings "sasl_mechanism" $kafka.sasl.mechanism -}}
{{- else if $kafka.sasl.existingSecret -}}
  {{- fail "kafka.sasl needs kafka.securityProtocol SASL_SSL or SASL_PLAINTEXT." -}}
{{- end -}}
{{- if or $kafka.sasl.awsRegion $kafka.sasl.oauthExtensions -}}
  {{- if ne (get $settings "sasl_mechanism") "OAUTHBEARER" -}}
    {{- fail "kafka.sasl.awsRegion and oauthExtensions need a SASL kafka.securityProtocol and the mechanism OAUTHBEARER." -}}
  {{- end -}}
{{- end -}}
{{- if and (or $kafka.ca.existingSecret $kafka.clientCertificate.existingSecret) (not (hasSuffix "SSL" $kafka.securityProtocol)) -}}
  {{- fail "kafka.ca and kafka.clientCertificate need kafka.securityProtocol SSL or SASL_SSL." -}}
{{- end -}}
{{- range $name, $value := dict
  (include "cmdrift.loginName" .) $kafka.sasl.username
  "oauth_token_url" $kafka.sasl.oauthTokenUrl
  "oauth_scope" $kafka.sasl.oauthScope
  "oauth_extensions" (include "cmdrift.extensions" .)
  "oauth_aws_region" $kafka.sasl.awsRegion
  "registry_url" .Values.registry.url
  "labels_topic" $kafka.labelsTopic
  "label_wait" .Values.labelWait
  "default_label" .Values.defaultLabel
  "time" .Values.time
  "stream_by" .Values.streamBy
  "sample_share" .Values.sampleShare
-}}
  {{- /* false and 0 are labels. */ -}}
  {{- if not (has (toJson $value) (list "null" "\"\"")) }}{{ $_ := set $settings $name $value }}{{ end -}}
{{- end -}}
{{- range $name, $value := .Values.settings -}}
  {{- if regexMatch "_(password|secret)$|^webhook_url$" $name -}}
    {{- fail (printf "settings.%s would show in a ConfigMap. Name an existingSecret under kafka, registry or notify." $name) -}}
  {{- else if hasKey $settings $name -}}
    {{- fail (printf "settings.%s has a value of its own in this chart: see values.yaml." $name) -}}
  {{- end -}}
  {{- $_ := set $settings $name $value -}}
{{- end -}}
{{- if and (hasKey $settings "default_label") (not $settings.label_wait) -}}
  {{- fail "defaultLabel needs labelWait, which says when it applies." -}}
{{- end -}}
{{- toJson $settings -}}
{{- end }}

{{- define "cmdrift.extensions" -}}
{{- $pairs := list -}}
{{- range $key, $value := .Values.kafka.sasl.oauthExtensions -}}
  {{- if and $.Values.keda.enabled (regexMatch "[,=]" $value) -}}
    {{- fail (printf "KEDA cannot read the , or = in kafka.sasl.oauthExtensions.%s." $key) -}}
  {{- end -}}
  {{- $pairs = printf "%s=%s" $key $value | append $pairs -}}
{{- end -}}
{{ join "," $pairs }}
{{- end }}

{{- define "cmdrift.loginName" -}}
{{ eq .Values.kafka.sasl.mechanism "OAUTHBEARER" | ternary "oauth_client_id" "sasl_username" }}
{{- end }}

{{/*
Each setting that comes from an existing Secret: the Secret, its key, and KEDA's name for it.
Those that end in _file are mounted, and the others are variables.
*/}}
{{- define "cmdrift.secrets" -}}
{{- $kafka := .Values.kafka -}}
{{- $client := $kafka.clientCertificate -}}
{{- $sasl := $kafka.sasl -}}
{{- $registry := .Values.registry -}}
{{- $password := eq $sasl.mechanism "OAUTHBEARER" | ternary "oauth_client_secret" "sasl_password" -}}
{{- range list
  (list "tls_ca_file" $kafka.ca.existingSecret $kafka.ca.key "ca")
  (list "tls_cert_file" $client.existingSecret $client.certKey "cert")
  (list "tls_key_file" $client.existingSecret $client.keyKey "key")
  (list "tls_key_password_file" $client.existingSecret $client.passwordKey "keyPassword")
  (list (include "cmdrift.loginName" .) $sasl.existingSecret (empty $sasl.username | ternary $sasl.usernameKey "") "username")
  (list (printf "%s_file" $password) $sasl.existingSecret $sasl.passwordKey "password")
  (list "registry_ca_file" $registry.ca.existingSecret $registry.ca.key "")
  (list "registry_username" $registry.existingSecret $registry.usernameKey "")
  (list "registry_password_file" $registry.existingSecret $registry.passwordKey "")
}}
{{- if and (index . 1) (index . 2) }}
{{ index . 0 }}: {{ dict "name" (index . 1) "key" (index . 2) "keda" (index . 3) | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{/* What KEDA takes only from a TriggerAuthentication, though it is no secret. */}}
{{- define "cmdrift.kedaParameters" -}}
{{- $sasl := .Values.kafka.sasl -}}
{{- range $name, $value := dict "username" $sasl.username "oauthTokenEndpointUri" $sasl.oauthTokenUrl "scopes" (replace " " "," $sasl.oauthScope) "oauthExtensions" (include "cmdrift.extensions" .) }}
{{- if and $.Values.keda.enabled $value }}
{{ $name }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}
