# No image is published: build the Dockerfile, push it, and name it here.
image:
  registry: ""
  repository: gpurefit
  # Empty means the chart's appVersion. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. The host tasks' image has its own: policy.host.imagePullSecrets.
  pullSecrets: []

# An existing Temporal, self-hosted or Cloud. Whoever can reach it can operate the fleet within the policy.
temporal:
  # Required: host:port.
  address: ""
  namespace: default
  tls:
    # An API key or either Secret below turns it on too.
    enabled: false
    serverName: ""
    # For a private certificate authority.
    caSecret:
      name: ""
      key: ca.crt
    # For mTLS.
    clientSecret:
      name: ""
      certKey: tls.crt
      privateKey: tls.key
  apiKeySecret:
    name: ""
    key: api-key

# Everything the engine may do; see docs/policy.md. Workers reread it without a restart.
# Its modes, drain.suspend, drain.surge and podInit.namespaces also decide the service account's rights.
policy:
  mode: observe

policyConfigMap:
  # With false, `gpurefit policy apply` alone writes the policy, and `policy` above only decides the rights.
  create: true

serviceAccount:
  create: true
  name: gpurefit
  # For workload identity. Workers roll when these change.
  annotations: {}
  labels: {}

crds:
  # Install and upgrade the definitions of NodeRollout and NodeOperation. An uninstall keeps them, and their objects.
  install: true

rbac:
  create: true
  # Grant the rights of enforce mode whatever `policy` says, for those who change modes with `policy apply`.
  alwaysEnforce: false
  # Rights on the objects of the NVIDIA and AMD GPU operators.
  operators: true
  # Who may read the limits on starting pods, for `gpurefit pods explain -n`. They get no other right.
  tenantGroups: ["system:authenticated"]
  # Further rules: cluster-wide, and in gpurefit's namespace.
  extraClusterRules: []
  extraNamespaceRules: []

worker:
  replicas: 2
  # Of the Deployment.
  labels: {}
  annotations: {}
  podLabels: {}
  podAnnotations: {}
  # Each worker caches every node and pod of the cluster, so its memory grows with theirs.
  resources:
    requests:
      cpu: 250m
      memory: 512Mi
    limits:
      memory: 2Gi
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []
  # Prefer different nodes and zones. Constraints of your own replace these.
  spread: true
  topologySpreadConstraints: []
  # Made only with more than one replica.
  podDisruptionBudget: true
  terminationGracePeriodSeconds: 30
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile:
      type: RuntimeDefault
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
  # "[::]" in an IPv6 cluster.
  listenHost: 0.0.0.0
  # Health and metrics.
  port: 8080
  # As in a container's spec.
  env: []
  envFrom: []
  # Cloud credentials, where there is no workload identity: [{secretName: aws, mountPath: /etc/aws}].
  secretMounts: []

# Takes faults from Alertmanager's webhook, behind the Service gpurefit-alerts.
alertReceiver:
  enabled: false
  port: 8081
  # Required when enabled: the bearer token that Alertmanager sends.
  tokenSecret:
    name: ""
    key: token

telemetry:
  logs:
    level: info
    format: json
  traces:
    # The base URL of an OTLP/HTTP receiver, such as http://otel-collector.monitoring:4318. Empty: no traces.
    endpoint: ""
    # Its value is that of OTEL_EXPORTER_OTLP_HEADERS.
    headersSecret:
      name: ""
      key: headers
  # These two need the Prometheus operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    # Of the PrometheusRule, and of every alert.
    labels: {}
    alertLabels: {}
    # Where your on-call reads the pages of docs/runbooks.
    runbookBaseUrl: docs/runbooks
    slowDrainMinutes: 20
    stalledUpgradeMinutes: 240
    # Names of alerts to leave out.
    disabled: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
