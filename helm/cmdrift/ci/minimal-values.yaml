kafka:
  brokers: [kafka:9092]
  topic: payments
