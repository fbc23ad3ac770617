# Headless: it only tells Prometheus where the workers are.
apiVersion: v1
kind: Service
metadata:
  {{- include "cmdrift.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "cmdrift.workers" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
