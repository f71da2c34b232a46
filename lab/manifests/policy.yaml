# The lab's policy: the defaults, but enforcing, with a wide budget and short timers.
mode: enforce
budget:
  maxUnavailable: 25%
drain:
  timeout: 60s
upgrade:
  waitForSkipped: 10s
  waitForBlocked: 60s
  nodeDuration: 5s
driver:
  installTimeout: 60s
host:
  startTimeout: 30s
reboot:
  timeout: 45s
  pullWait: 5s
validation:
  timeout: 20s
  jobTimeout: 30s
sweepInterval: 2s
