"""Names that the simulator and the referee share with the cluster. The engine spells its own."""

ENGINE_NAMESPACE = "gpurefit"
POLICY = "gpurefit-policy"
LEDGER = "gpurefit-ledger"
ROLLOUTS = "/apis/gpurefit.dev/v1alpha1/noderollouts"
OPERATIONS = "/apis/gpurefit.dev/v1alpha1/nodeoperations"
MANAGED_BY = "app.kubernetes.io/managed-by"
STATE = "gpurefit/state"
TOKEN = "gpurefit/token"
OWNER = "gpurefit/owner"
REASON = "gpurefit/reason"
SINCE = "gpurefit/since"
DO_NOT_DISRUPT = "gpurefit/do-not-disrupt-until"
SAFE_TO_EVICT = "gpurefit/safe-to-evict"
SUSPENDED = "gpurefit/suspended"
SURGED = "gpurefit/surged"
CHECKPOINT_REQUESTED = "gpurefit/checkpoint-requested"
CHECKPOINT_DONE = "gpurefit/checkpoint-done"
TASK = "gpurefit/task"
ATTEMPT = "gpurefit/attempt"
INIT_TIMEOUT = "gpurefit/init-timeout"

OPERAND_NAMESPACE = "gpu-operator"
DEVICE_PLUGIN = "nvidia-device-plugin-daemonset"
EXPORTER = "nvidia-dcgm-exporter"
DRA_PLUGIN = "nvidia-dra-driver-gpu-kubelet-plugin"
DRA_DRIVER = "gpu.nvidia.com"
GPU = "nvidia.com/gpu"
GPU_PRESENT = "nvidia.com/gpu.present"
DISCOVERED_VERSION = "nvidia.com/cuda.driver-version.full"
COMPONENT = "app.kubernetes.io/component"
VALIDATOR = "nvidia-operator-validator"
TOOLKIT = "nvidia-container-toolkit-daemonset"
DISCOVERY = "gpu-feature-discovery"
MIG_MANAGER = "nvidia-mig-manager"
MPS_DAEMON = "nvidia-device-plugin-mps-control-daemon"
# With the name by which each operand's node label calls it.
NVIDIA_OPERANDS = {
    VALIDATOR: "operator-validator",
    EXPORTER: "dcgm-exporter",
    DEVICE_PLUGIN: "device-plugin",
    DRA_PLUGIN: "dra-driver",
    TOOLKIT: "container-toolkit",
    DISCOVERY: "gpu-feature-discovery",
    MIG_MANAGER: "mig-manager",
    MPS_DAEMON: "device-plugin",
}
OS_RELEASE = {
    "feature.node.kubernetes.io/system-os_release.ID": "ubuntu",
    "feature.node.kubernetes.io/system-os_release.VERSION_ID": "24.04",
}

AMD_NAMESPACE = "kube-amd-gpu"
AMD_PRESENT = "feature.node.kubernetes.io/amd-gpu"
# By the end of its DaemonSet's name, what the simulator takes each for.
AMD_OPERANDS = {
    "device-plugin": DEVICE_PLUGIN,
    "node-labeller": "node-labeller",
    "dra-driver": DRA_PLUGIN,
    "metrics-exporter": EXPORTER,
    "test-runner": "test-runner",
    "device-config-manager": "device-config-manager",
}
RESOURCES = {"nvidia": GPU, "amd": "amd.com/gpu"}
DRA_DRIVERS = {"nvidia": DRA_DRIVER, "amd": "gpu.amd.com"}

POOL = "lab/pool"
RACK = "lab/rack"
LOADED_VERSION = "lab/driver-version"
GPU_COUNT = "lab/gpus"
REBOOT_REQUIRED = "lab/reboot-required"
OPERATOR = "lab/operator"
REAL_OPERATOR = "lab/real-operator"
OPERAND = "lab/operand"
HOLDS_DRIVER = "lab/holds-driver"
RUN_SECONDS = "lab/run-seconds"
EXIT_CODE = "lab/exit-code"
STOP_SECONDS = "lab/stop-seconds"
WILL_NOT_STOP = "lab/will-not-stop"

INITIAL_DRIVER = "570.172.08"
INITIAL_AMD_DRIVER = "30.10.2"
INITIAL_STEPS = {"kernel": "6.8.0-45", "firmware": "96.00.74"}
STRAY_VERSION = "535.54.03"
GPUS_PER_NODE = 8
