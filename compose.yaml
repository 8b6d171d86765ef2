# One broker, a schema registry and the projector, for one machine. See docs/kafka.md.
name: fabriclog

x-fabriclog: &fabriclog
  build: .
  environment:
    FABRICLOG_LOG: kafka://kafka:19092/fabriclog
    FABRICLOG_KAFKA_REGISTRY: http://registry:8081

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  # It keeps its schemas in Kafka, so it needs no volume.
  registry:
    image: confluentinc/cp-schema-registry:7.9.0
    restart: unless-stopped
    depends_on:
      kafka: {condition: service_healthy}
    ports:
      - 127.0.0.1:8081:8081
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:19092
      SCHEMA_REGISTRY_SCHEMA_COMPATIBILITY_LEVEL: full_transitive
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8081/subjects"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  # A reader never creates topics, and the projector may start before the first writer.
  topics:
    <<: *fabriclog
    depends_on:
      kafka: {condition: service_healthy}
    entrypoint: [python, -c, "import fabriclog; fabriclog.open(create=True).log.identity()"]

  projector:
    <<: *fabriclog
    restart: unless-stopped
    depends_on:
      registry: {condition: service_healthy}
      topics: {condition: service_completed_successfully}
    command: [project, --follow, --metrics-address, "0.0.0.0:9464"]
    stop_grace_period: 60s
    ports:
      - 127.0.0.1:9464:9464
    volumes:
      - home:/data
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen('http://127.0.0.1:9464/healthz', timeout=4)
      interval: 10s
      timeout: 5s
      start_period: 30s

volumes:
  kafka:
  home:
