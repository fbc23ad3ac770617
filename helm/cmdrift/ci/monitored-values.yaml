# Beside kube-prometheus-stack, installed as the release "monitoring".
replicaCount: 3
kafka:
  brokers: [kafka-0.kafka:9092, kafka-1.kafka:9092]
  topic: payments
streamBy: key
settings:
  window: 1000
  false_alarm_interval: 1000000
  drop: [customer.email, "debug_*"]
  predictions: true
serviceMonitor:
  enabled: true
  labels: {release: monitoring}
prometheusRule:
  enabled: true
  labels: {release: monitoring}
  alertLabels: {team: risk}
  runbookUrl: https://wiki.example.com/cmdrift
  disabled: [CmdriftUserAccuracyDrop]
  overrides:
    CmdriftLag: {for: 30m, labels: {severity: critical}}
dashboard:
  enabled: true
