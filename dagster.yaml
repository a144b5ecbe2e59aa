telemetry:
  enabled: false
nux:
  enabled: false
# By default, each run would wait up to five seconds before it starts.
run_queue:
  dequeue_interval_seconds: 1
# A sensor's or schedule's run is tried again if its process dies. Other runs are not.
run_retries:
  enabled: true
