# kubectl create secret generic drift-webhook --from-file=url=webhook-url.txt
kafka:
  brokers: [kafka:9092]
  topic: payments
notify:
  enabled: true
  existingSecret: drift-webhook
  args: ["--page-on=change,input-fault"]
