# OAuth client credentials, as Confluent Cloud takes them. The Secret holds only the client's secret.
kafka:
  brokers: [kafka:9093]
  topic: payments
  group: payments-drift
  securityProtocol: SASL_SSL
  sasl:
    mechanism: OAUTHBEARER
    existingSecret: kafka-login
    username: cmdrift
    oauthTokenUrl: https://login.example.com/token
    oauthScope: kafka
    oauthExtensions: {logicalCluster: lkc-abc123, identityPoolId: pool-xyz}
keda:
  enabled: true
