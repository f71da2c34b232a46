# Two NVIDIADrivers that gpurefit moves nodes between: a true canary, and rollback of one node.
# Label each GPU node gpurefit/driver-slot=blue, and have new nodes join with the slot that is in use.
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
