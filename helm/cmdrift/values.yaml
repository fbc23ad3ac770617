# One release serves one topic. Set kafka.brokers, kafka.topic and image.repository.
# ci/ holds examples.

image:
  repository: cmdrift # Where you pushed the image of deploy/Dockerfile.
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

replicaCount: 1 # Workers beyond the topic's partitions stay idle.

kafka:
  brokers: [] # HOST:PORT
  topic: ""
  labelsTopic: "" # If labels come on a topic of their own. docs/labels.md explains the join.
  group: "" # cmdrift-TOPIC. It also names the workers' state.
  securityProtocol: PLAINTEXT # Or SSL, SASL_PLAINTEXT, SASL_SSL.
  ca: # Certificates to trust, if not the system's.
    existingSecret: ""
    key: ca.crt
  clientCertificate: # For mutual TLS.
    existingSecret: ""
    certKey: tls.crt
    keyKey: tls.key
    passwordKey: "" # If the key is encrypted.
  sasl:
    mechanism: PLAIN # Or SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER.
    existingSecret: "" # With OAUTHBEARER it holds the client's ID and secret.
    usernameKey: username
    passwordKey: password
    username: "" # If the Secret holds only the password.
    oauthTokenUrl: ""
    oauthScope: ""
    oauthExtensions: {} # For Confluent Cloud: {logicalCluster: lkc-..., identityPoolId: pool-...}
    awsRegion: "" # For Amazon MSK with IAM. It needs OAUTHBEARER, and no Secret.

registry: # Schema Registry.
  url: ""
  existingSecret: ""
  usernameKey: username
  passwordKey: password
  ca:
    existingSecret: ""
    key: ca.crt

labelWait: "" # How long a record waits for its label, such as 7d.
defaultLabel: "" # The label of a record that got none in that time, such as false.
time: "" # The field with a record's time, if not Kafka's timestamp.
streamBy: "" # topic, partition or key. Unset, a group keeps its own, and a new one takes topic.
sampleShare: "" # Past one core's rate, the share of the common classes to learn, such as 0.02.

# Any other setting of docs/configuration.md, such as `window: 1000`
# or `topic_config: [min.insync.replicas=2]`.
settings: {}

port: 9464 # Metrics and probes, on the pod's IP.

# A worker uses one core. Memory grows with the streams that it holds.
resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 3Gi}

# TMPDIR, where records wait for their labels. Allow 250 bytes for each.
disk:
  size: "" # 10Gi with labelWait or kafka.labelsTopic, and otherwise 1Gi.
  storageClass: "" # Gives each pod a volume of its own. Unset, it asks for room on the node's disk.

# /healthz holds while a recovery advances, however long that takes; only readiness waits for it.
startupProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 60}
livenessProbe: {periodSeconds: 15, timeoutSeconds: 10, failureThreshold: 4}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceAccountName: ""
# With any, such as eks.amazonaws.com/role-arn, the chart creates the account. Else it must exist.
serviceAccountAnnotations: {}
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

serviceMonitor: # Needs the Prometheus Operator.
  enabled: false
  labels: {} # What your Prometheus selects, often `release: NAME`.
  interval: 15s

prometheusRule: # files/alerts.yaml, for this release's workers.
  enabled: false
  labels: {}
  alertLabels: {} # Added to each alert, for routing.
  runbookUrl: docs/runbook.md # Where you keep that page. Given a URL, notify links to it too.
  disabled: [] # Names of alerts.
  overrides: {} # By alert, such as `CmdriftLag: {for: 30m}`.

dashboard: # A ConfigMap for Grafana's sidecar. One release is enough: it shows every topic.
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

keda: # Scales on the group's lag, in place of replicaCount. Needs KEDA 2.13, or for MSK 2.15.
  enabled: false
  minReplicas: 1
  # 12, but 3 under streamBy=topic without sampleShare: one worker then learns all, and the others
  # only decode.
  maxReplicas: ""
  # Lag for each worker. Offsets are committed at checkpoints, so a worker that keeps up still
  # shows up to checkpoint_interval seconds of its traffic.
  lagThreshold: 250000
  # The same for the relay topics that all workers read. A message holds up to 2,000 records.
  relayLagThreshold: 25000
  scaleDownSeconds: 900 # Each change of size is a rebalance.

notify: # Posts each confirmed episode to a webhook, such as Slack's. docs/notify.md explains it.
  enabled: false
  existingSecret: "" # It holds the webhook's URL. Only this pod gets it.
  key: url
  args: [] # More flags of `cmdrift notify`, such as --page-on=change.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 512Mi}

replay: # A Job that replays the topic with the workers' settings.
  enabled: false
  # An offset, an ISO time, or a time ago. By default it is 7d plus labelWait, since the records
  # that still wait are not learnt.
  from: null
  to: "" # The topic's end.
  jobs: 2 # Processes.
  args: [] # More flags of `cmdrift replay`.
  existingClaim: "" # The volume that gets the report, in a folder named after the Job.
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 4Gi}
