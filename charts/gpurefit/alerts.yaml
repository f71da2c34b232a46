# templates/alerts.yaml makes a PrometheusRule of these, and fills in the limits in capitals from the values.
# Every worker reports the whole fleet, so most rules fold the workers into one.

- alert: GpurefitWorkerDown
  expr: absent(gpurefit_info)
  for: 5m
  severity: critical
  runbook: worker-down
  summary: No gpurefit worker is reporting
  description: Nothing is repaired or upgraded, and nodes in progress stay cordoned until a worker is back.

- alert: GpurefitTemporalUnreachable
  expr: max without (instance, pod) (gpurefit_temporal_up) == 0
  for: 5m
  severity: critical
  runbook: worker-down
  summary: No gpurefit worker can reach Temporal
  description: No step starts or ends. Nodes in progress stay cordoned until Temporal is back.

- alert: GpurefitCacheStale
  expr: gpurefit_cache_stale == 1
  for: 5m
  severity: warning
  runbook: worker-down
  summary: A gpurefit worker has lost its view of the cluster
  description: "{{ $labels.instance }} cannot watch the API server, and starts no disruption. Its log says why."

- alert: GpurefitPolicyInvalid
  expr: max without (instance, pod) (gpurefit_policy_invalid) == 1
  for: 1m
  severity: warning
  runbook: invalid-policy
  summary: The gpurefit policy is invalid
  description: Running workers keep their last good policy; one that restarts only observes. `gpurefit status` shows the mistake.

- alert: GpurefitStopped
  expr: max without (instance, pod) (gpurefit_stopped) == 1
  for: 30m
  severity: warning
  runbook: stop-everything
  summary: gpurefit is stopped
  description: No node is repaired or upgraded until `gpurefit go`. `gpurefit status` shows why it was stopped.

- alert: GpurefitBreakerOpen
  expr: max without (instance, pod) (gpurefit_breaker_open) == 1
  for: 1m
  severity: critical
  runbook: open-breaker
  summary: The gpurefit breaker is open
  description: So much is failing at once that the cause is likely not the nodes. No automatic work starts.

# A quarantined node that has a ticket is in the state "acknowledged".
- alert: GpurefitNodesQuarantined
  expr: max without (instance, pod) (gpurefit_nodes{state="quarantined"}) > 0
  for: 5m
  severity: warning
  runbook: hardware-fault
  summary: GPU nodes are quarantined
  description: "{{ $value }} quarantined with no ticket, and counting against the budget. `gpurefit status` lists them, and `gpurefit node ack` gives one a ticket."

- alert: GpurefitRepairAwaitsPerson
  expr: max without (instance, pod) (gpurefit_nodes{state=~"awaiting-.+"}) > 0
  for: 30m
  severity: warning
  runbook: hardware-fault
  summary: A repair is waiting for a person
  description: "{{ $value }} in the state {{ $labels.state }}, until `gpurefit node approve`. `gpurefit status` lists them."

- alert: GpurefitDrainSlow
  expr: max without (instance, pod) (gpurefit_longest_drain_seconds) > SLOW_DRAIN_MINUTES * 60
  for: 1m
  severity: warning
  runbook: stuck-drain
  summary: A GPU node is slow to drain
  description: "It has been draining for {{ $value | humanizeDuration }}. `gpurefit status` shows which, and what it waits for."

- alert: GpurefitWriteRefused
  expr: max without (instance, pod) (gpurefit_stalled_nodes) > 0
  for: 5m
  severity: warning
  runbook: worker-down
  summary: The cluster refuses a write that gpurefit needs
  description: "Work on {{ $value }} node(s) stands still, and they may stay cordoned. `gpurefit status` shows which, and the cluster's reason."

- alert: GpurefitUpgradePausedItself
  expr: max without (instance, pod) (gpurefit_upgrade_paused{by="engine"}) == 1
  for: 1m
  severity: warning
  runbook: failed-canary
  summary: A driver upgrade has paused itself
  description: "`gpurefit upgrade status {{ $labels.upgrade }}` shows why: a failed canary, too many failures, or a budget full of them."

- alert: GpurefitUpgradeStalled
  expr: >-
    min without (instance, pod) (gpurefit_upgrade_idle_seconds) > STALLED_UPGRADE_MINUTES * 60
    unless max without (instance, pod) (gpurefit_upgrade_waiting) == 1
  for: 15m
  severity: warning
  runbook: routine-upgrade
  summary: A driver upgrade is making no progress
  description: "No node has started or finished for {{ $value | humanizeDuration }}. `gpurefit upgrade status {{ $labels.upgrade }}` shows what each waits for."
