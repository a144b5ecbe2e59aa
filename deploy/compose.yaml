# Start this with `deploy/up PROJECT`, which builds the image and writes the variables below.
version: "3.7"

x-environment: &environment
  POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
  STACK_NETWORK: ${STACK}_default
  REPRO_STORE: s3://store/repro
  REPRO_KEYS: /keys
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ACCESS_KEY_ID: repro
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD}
  AWS_REGION: us-east-1
  AWS_ALLOW_HTTP: "true"

# Dagster's own processes start and stop containers. They run no project code and hold no key.
x-dagster: &dagster
  image: ${IMAGE}
  restart: unless-stopped
  working_dir: /opt/dagster
  environment: *environment
  volumes: ["/var/run/docker.sock:/var/run/docker.sock"]
  depends_on: [postgres, builder, verifier]

x-location: &location
  image: ${IMAGE}
  restart: unless-stopped
  command: [dagster, api, grpc, --host, 0.0.0.0, --port, "4000", --module-name, assets.definitions]
  depends_on: [postgres, s3]

services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:17}
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]

  s3:
    image: ${S3_IMAGE:-minio/minio}
    restart: unless-stopped
    entrypoint: [sh, -c, "mkdir -p /data/store && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: repro
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    ports: ["127.0.0.1:${S3_PORT}:9000"]
    volumes: ["s3:/data"]

  webserver:
    <<: *dagster
    command: [dagster-webserver, --host, 0.0.0.0, --port, "3000"]
    ports: ["127.0.0.1:${UI_PORT}:3000"]

  daemon:
    <<: *dagster
    command: [dagster-daemon, run]

  builder:
    <<: *location
    volumes: ["${STATE}/builder:/keys:ro", "${WAREHOUSE}:/project/warehouse:ro"]
    environment:
      <<: *environment
      REPRO_ROLE: builder
      DAGSTER_CURRENT_IMAGE: ${IMAGE}
      DAGSTER_CONTAINER_CONTEXT: >-
        {"docker": {"env_vars": ["REPRO_ROLE=builder"], "container_kwargs":
        {"volumes": ["${STATE}/builder:/keys:ro", "${WAREHOUSE}:/project/warehouse:ro"]}}}

  verifier:
    <<: *location
    volumes: ["${STATE}/verifier:/keys:ro", "${WAREHOUSE}:/project/warehouse:ro"]
    environment:
      <<: *environment
      REPRO_ROLE: verifier
      DAGSTER_CURRENT_IMAGE: ${IMAGE}
      DAGSTER_CONTAINER_CONTEXT: >-
        {"docker": {"env_vars": ["REPRO_ROLE=verifier"], "container_kwargs":
        {"volumes": ["${STATE}/verifier:/keys:ro", "${WAREHOUSE}:/project/warehouse:ro"]}}}

volumes:
  postgres:
  s3:
