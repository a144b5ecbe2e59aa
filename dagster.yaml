telemetry:
  enabled: false
nux:
  enabled: false
# A sensor's or schedule's run is tried again if its process dies. Other runs are not.
run_retries:
  enabled: true
