# Amazon MSK with IAM, on EKS. The role must trust the service account `payments-drift`.
kafka:
  brokers: [b-1.example.kafka.eu-west-1.amazonaws.com:9098]
  topic: payments
  securityProtocol: SASL_SSL
  sasl:
    mechanism: OAUTHBEARER
    awsRegion: eu-west-1
serviceAccountName: payments-drift
serviceAccountAnnotations:
  eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/payments-drift
keda:
  enabled: true
