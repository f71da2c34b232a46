# Two NVIDIADrivers that gpurefit moves nodes between: a true canary, and rollback of one node.
# Give both the version and the driver settings that your nodes have now.
# Do not simply label running nodes: the operator could replace all their driver pods under running work.
# Follow "Moving to a pair" in docs/backends.md, and then have new nodes join with the slot that is in use.
apiVersion: nvidia.com/v1alpha1
kind: NVIDIADriver
metadata: {name: blue}
spec:
  nodeSelector: {gpurefit/driver-slot: blue}
  driverType: gpu
  repository: nvcr.io/nvidia
  image: driver
  version: "570.172.08"
  upgradePolicy: {autoUpgrade: false}
  manager:
    env: [{name: ENABLE_GPU_POD_EVICTION, value: "false"}]
---
apiVersion: nvidia.com/v1alpha1
kind: NVIDIADriver
metadata: {name: green}
spec:
  nodeSelector: {gpurefit/driver-slot: green}
  driverType: gpu
  repository: nvcr.io/nvidia
  image: driver
  version: "570.172.08"
  upgradePolicy: {autoUpgrade: false}
  manager:
    env: [{name: ENABLE_GPU_POD_EVICTION, value: "false"}]
