telemetry:
  enabled: false
nux:
  enabled: false
# By default, each run would wait up to five seconds before it starts.
run_queue:
  dequeue_interval_seconds: 1
run_retries:
  enabled: true
run_monitoring:
  enabled: true

storage:
  postgres:
    postgres_db:
      hostname: postgres
      username: dagster
      db_name: dagster
      password: { env: POSTGRES_PASSWORD }

# A run's container is gone when it ends. All that trainers print is in the run's event log.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# Each code location adds its own role and keys, through its container context.
run_launcher:
  module: dagster_docker
  class: DockerRunLauncher
  config:
    network: { env: STACK_NETWORK }
    env_vars:
      - POSTGRES_PASSWORD
      - STACK_NETWORK
      - REPRO_STORE
      - REPRO_KEYS
      - AWS_ENDPOINT_URL
      - AWS_ACCESS_KEY_ID
      - AWS_SECRET_ACCESS_KEY
      - AWS_REGION
      - AWS_ALLOW_HTTP
    container_kwargs:
      auto_remove: true
