# SCRAM over TLS with a private CA, Schema Registry, and scaling on lag.
kafka:
  brokers: [kafka:9093]
  topic: payments
  securityProtocol: SASL_SSL
  ca: {existingSecret: kafka-ca}
  sasl: {mechanism: SCRAM-SHA-512, existingSecret: kafka-login}
registry:
  url: https://registry:8081
  existingSecret: registry-login
  ca: {existingSecret: kafka-ca}
keda:
  enabled: true
