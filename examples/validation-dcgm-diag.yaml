# Part of a policy: DCGM's diagnostics after each change to an NVIDIA node with 8 GPUs.
# Level 1 takes seconds, level 2 minutes, level 3 up to about half an hour.
validation:
  tests:
    nvidia:
      timeout: 20m
      job:
        template:
          spec:
            containers:
              - name: diag
                # Use the DCGM image that your GPU Operator runs.
                image: nvcr.io/nvidia/cloud-native/dcgm:4.6.0-1-ubuntu24.04
                command: [sh, -c, "nv-hostengine && dcgmi diag --run 2"]
                securityContext:
                  capabilities: {add: [SYS_ADMIN]}
                resources:
                  limits: {nvidia.com/gpu: 8}
