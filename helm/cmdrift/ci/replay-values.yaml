# Over mutual TLS, replay the last week with a smaller window, and run no worker.
replicaCount: 0
kafka:
  brokers: [kafka:9093]
  topic: payments
  securityProtocol: SSL
  ca: {existingSecret: kafka-ca}
  clientCertificate: {existingSecret: kafka-client}
replay:
  enabled: true
  from: 7d
  args: [--window=200]
  existingClaim: reports
