# Offtake on one machine. See docs/reference/operations.md.
name: offtake

x-image: &image
  image: offtake:local
  pull_policy: never # the `secrets` service builds it

x-offtake: &offtake
  <<: *image
  entrypoint: [sh, /compose/with-secrets]
  environment:
    SECRETS: /secrets
    CATALOG_ADDRESS: catalog:5432/offtake
    OFFTAKE_KAFKA: kafka:19092
    OFFTAKE_STORE: s3://offtake/results
    OFFTAKE_LAND: s3://offtake/land
    OFFTAKE_FILE_ROOTS: /files
    AWS_ENDPOINT_URL: http://store:9000
    AWS_ACCESS_KEY_ID: offtake
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
  volumes:
    - service-secrets:/secrets/service:ro
    - catalog-secret:/secrets/catalog:ro
    - store-secret:/secrets/store:ro
    - files:/files:ro
  cap_drop: [ALL]

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 2m

x-secrets-made: &secrets-made
  secrets: { condition: service_completed_successfully }

x-role: &role
  <<: *offtake
  restart: unless-stopped
  stop_grace_period: 60s # well over OFFTAKE_DRAIN_SECONDS
  depends_on:
    topics: { condition: service_completed_successfully }
    bucket: { condition: service_completed_successfully }
    catalog: { condition: service_healthy }
  healthcheck:
    <<: *health
    test:
      - CMD
      - python
      - -c
      # Unlike urllib, this ignores the proxy variables that Docker may set.
      - |
        from http.client import HTTPConnection
        probe = HTTPConnection("127.0.0.1:8420")
        probe.request("GET", "/readyz")
        raise SystemExit(probe.getresponse().status != 200)

x-sample: &sample
  profiles: [samples]
  depends_on: *secrets-made

x-sqlserver: &sqlserver
  image: mcr.microsoft.com/mssql/server:2022-latest
  platform: linux/amd64
  profiles: [samples]
  entrypoint: [bash, -c]
  volumes:
    - sample-secret:/secrets/samples:ro
    - ./compose/samples:/samples:ro

services:
  intake:
    <<: *role
    command: [offtake, serve, intake, --host, 0.0.0.0, --port, "8420"]
    ports: ["127.0.0.1:8420:8420"]
  planner:
    <<: *role
    command: [offtake, serve, planner, --host, 0.0.0.0, --port, "8420"]
  extractor:
    <<: *role
    command: [offtake, serve, extractor, --host, 0.0.0.0, --port, "8420"]
  sink:
    <<: *role
    command: [offtake, serve, sink, --host, 0.0.0.0, --port, "8420"]
  audit:
    <<: *role
    command: [offtake, serve, audit, --host, 0.0.0.0, --port, "8420"]
    ports: ["127.0.0.1:8421:8420"]
    volumes:
      - service-secrets:/secrets/service:ro
      - catalog-secret:/secrets/catalog:ro
      - store-secret:/secrets/store:ro
      - audit:/data

  secrets:
    <<: *image
    build:
      context: .
      args:
        ACCEPT_EULA: ${ACCEPT_EULA:-N}
    entrypoint: [python]
    command: [/compose/make_secrets.py]
    environment:
      SECRETS: /secrets
    network_mode: none
    volumes:
      - service-secrets:/secrets/service
      - catalog-secret:/secrets/catalog
      - store-secret:/secrets/store
      - sample-secret:/secrets/samples
  topics:
    <<: *offtake
    command: [offtake, topics, apply]
    depends_on:
      <<: *secrets-made
      kafka: { condition: service_healthy }
  bucket:
    <<: *offtake
    command: [python, /compose/make_bucket.py]
    depends_on:
      store: { condition: service_healthy }

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
  catalog:
    image: postgres:15
    restart: unless-stopped
    depends_on: *secrets-made
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: offtake
      POSTGRES_PASSWORD_FILE: /secrets/catalog/password
    volumes:
      - catalog:/var/lib/postgresql/data
      - catalog-secret:/secrets/catalog:ro
    healthcheck: &postgres-health
      <<: *health
      # Over TCP, which stays closed while the image makes its first database.
      test: [CMD, pg_isready, --host, 127.0.0.1]
  store:
    image: quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z
    restart: unless-stopped
    depends_on: *secrets-made
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: offtake
      MINIO_ROOT_PASSWORD_FILE: /secrets/store/password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes:
      - store:/data
      - store-secret:/secrets/store:ro
    ports: ["127.0.0.1:9000:9000"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/cluster"]

  postgres:
    <<: *sample
    image: postgres:15
    environment:
      POSTGRES_USER: shop
      POSTGRES_PASSWORD_FILE: /secrets/samples/password
    volumes:
      - sample-secret:/secrets/samples:ro
      - ./compose/samples/orders.sql:/docker-entrypoint-initdb.d/orders.sql:ro
    ports: ["127.0.0.1:15432:5432"]
    healthcheck: *postgres-health
  mysql:
    <<: *sample
    image: mysql:8.4
    environment:
      MYSQL_DATABASE: shop
      MYSQL_ROOT_PASSWORD_FILE: /secrets/samples/password
    volumes:
      - sample-secret:/secrets/samples:ro
      - ./compose/samples/orders.sql:/docker-entrypoint-initdb.d/orders.sql:ro
    ports: ["127.0.0.1:13306:3306"]
    healthcheck:
      <<: *health
      test: [CMD, mysqladmin, ping, --host, 127.0.0.1]
  mongodb:
    <<: *sample
    image: mongo:8.0
    environment:
      MONGO_INITDB_DATABASE: shop
      MONGO_INITDB_ROOT_USERNAME: root
      MONGO_INITDB_ROOT_PASSWORD_FILE: /secrets/samples/password
    volumes:
      - sample-secret:/secrets/samples:ro
      - ./compose/samples/mongodb.js:/docker-entrypoint-initdb.d/orders.js:ro
    ports: ["127.0.0.1:17017:27017"]
    healthcheck:
      <<: *health
      test: [CMD, mongosh, --quiet, --host, mongodb, --eval, "db.runCommand({ping: 1})"]
  oracle:
    <<: *sample
    image: gvenzl/oracle-free:23
    environment:
      ORACLE_PASSWORD_FILE: /secrets/samples/password
      APP_USER: shop
      APP_USER_PASSWORD_FILE: /secrets/samples/password
    volumes:
      - sample-secret:/secrets/samples:ro
      - ./compose/samples:/samples:ro
      - ./compose/samples/oracle.sql:/container-entrypoint-initdb.d/orders.sql:ro
    ports: ["127.0.0.1:1521:1521"]
    healthcheck:
      <<: *health
      test: [CMD, healthcheck.sh]
      start_period: 10m
  sqlserver:
    <<: *sqlserver
    depends_on: *secrets-made
    environment:
      ACCEPT_EULA: ${ACCEPT_EULA:-}
    command:
      - MSSQL_SA_PASSWORD=$$(cat /secrets/samples/password) exec /opt/mssql/bin/sqlservr
    ports: ["127.0.0.1:1433:1433"]
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - SQLCMDPASSWORD=$$(cat /secrets/samples/password)
          /opt/mssql-tools18/bin/sqlcmd -C -b -S localhost -U sa -Q "SELECT 1"
  sqlserver-rows:
    <<: *sqlserver
    depends_on:
      sqlserver: { condition: service_healthy }
    command:
      - SQLCMDPASSWORD=$$(cat /secrets/samples/password)
        /opt/mssql-tools18/bin/sqlcmd -C -b -S sqlserver -U sa -i /samples/sqlserver.sql
  sqlite:
    <<: [*image, *sample]
    entrypoint: [python]
    command: [/compose/samples/make_sqlite.py, /files/shop.sqlite]
    volumes: ["files:/files"]

volumes:
  kafka:
  catalog:
  store:
  files:
  audit:
  service-secrets:
  catalog-secret:
  store-secret:
  sample-secret:
