# Chargebacks come days after their payments, and an honest payment never gets a label.
kafka:
  brokers: [kafka:9092]
  topic: payments
  labelsTopic: chargebacks
labelWait: 7d
defaultLabel: false
time: created_at
streamBy: topic
disk: # 100 payments a second wait for 7 days: 60 million of them, or 15 GB.
  size: 30Gi
  storageClass: gp3
keda:
  enabled: true
