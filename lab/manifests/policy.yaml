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
  startInterval: 0s
driver:
  installTimeout: 60s
steps:
  kernel: {}
  firmware:
    read: [lab-firmware, version]
    apply: [lab-firmware, flash]
    undo: [lab-firmware, flash, --allow-downgrade]
    versionAnnotation: lab/firmware-version
    timeout: 60s
benchmarks:
  gemm:
    timeout: 30s
    job:
      template:
        spec:
          containers:
            - name: gemm
              image: lab.invalid/gemm
              resources:
                limits: {nvidia.com/gpu: 8}
  allreduce:
    nodes: 2
    reader: nccl
    expected: {8G: 360}
    timeout: 30s
    job:
      template:
        spec:
          containers:
            - name: allreduce
              image: lab.invalid/nccl-tests
              resources:
                limits: {nvidia.com/gpu: 8}
host:
  startTimeout: 30s
reboot:
  timeout: 45s
  pullWait: 5s
validation:
  timeout: 20s
  jobTimeout: 30s
sweepInterval: 2s
remediation:
  mode: enforce
  bootGrace: 30s
  clearTimeout: 3s
  resetTimeout: 30s
  evidenceTimeout: 15s
  breaker:
    window: 60s
  rules:
    NotReady: {after: 30s}
    NoGPUs: {after: 30s}
    GpuDcgmConnectivityFailure: {after: 2s}
    DCGMError: {after: 2s}
    FabricManagerNotRunning: {after: 2s}
    KubeletUnhealthy: {after: 2s}
    ContainerRuntimeUnhealthy: {after: 2s}
podInit:
  mode: enforce
  limits: {placement: 60s, sandbox: 30s, imagePull: 60s, initContainers: 60s, crashing: 60s}
  probeTimeout: 10s
  releaseTimeout: 30s
