# docker compose -f deploy/compose.yaml up --build
# Then open http://localhost:3000. docs/deployment.md says how to point it at your own Kafka.
name: cmdrift

x-cmdrift: &cmdrift
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    topic: {condition: service_completed_successfully}
    labels-topic: {condition: service_completed_successfully}

services:
  kafka:
    image: &kafka apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: COMPOSE
      KAFKA_LISTENERS: HOST://:9092,COMPOSE://:19092,CONTROLLER://:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,COMPOSE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,COMPOSE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Kafka's own defaults hold, but for these, which need three nodes.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server=kafka:19092, --list]
      interval: 15s
      timeout: 30s
      start_period: 2m

  topic: &topic
    image: *kafka
    entrypoint:
      - /opt/kafka/bin/kafka-topics.sh
      - --bootstrap-server=kafka:19092
      - --create
      - --if-not-exists
      - --config=retention.ms=86400000
    command: [--topic=payments, --partitions=6]
    depends_on:
      kafka: {condition: service_healthy}

  labels-topic:
    <<: *topic
    command: [--topic=chargebacks, --partitions=2]

  # Generated payments and their chargebacks. A day of theirs passes in 10 seconds, and a fraud
  # pattern comes or goes every 15 days.
  producer:
    <<: *cmdrift
    command:
      - produce
      - --payments
      - --rate=100
      - --brokers=kafka:19092
      - --topic=payments
      - --labels-topic=chargebacks
    tmpfs: [/tmp]
    init: true

  worker:
    <<: *cmdrift
    command: [run, --config=/etc/cmdrift/worker.toml, --http-host=0.0.0.0]
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - ./worker.toml:/etc/cmdrift/worker.toml:ro
      - waiting:/tmp # On disk, since records wait there for their labels.
    environment: [CMDRIFT_SASL_PASSWORD, CMDRIFT_OAUTH_CLIENT_SECRET, CMDRIFT_REGISTRY_PASSWORD]
    stop_grace_period: 15s

  # Export CMDRIFT_WEBHOOK_URL, and start with --profile notify.
  notify:
    <<: *cmdrift
    profiles: [notify]
    command: [notify, --config=/etc/cmdrift/worker.toml]
    volumes:
      - ./worker.toml:/etc/cmdrift/worker.toml:ro
    tmpfs: [/tmp]
    environment: [CMDRIFT_WEBHOOK_URL, CMDRIFT_SASL_PASSWORD, CMDRIFT_OAUTH_CLIENT_SECRET]
    stop_grace_period: 15s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/cmdrift/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/cmdrift.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/cmdrift.yaml:ro
      - ../helm/cmdrift/files/dashboard.json:/etc/grafana/dashboards/cmdrift.json:ro
    # Read-only for whoever reaches the port, and no account with a default password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cmdrift.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    depends_on: [prometheus]

volumes:
  kafka:
  waiting:
  prometheus:
