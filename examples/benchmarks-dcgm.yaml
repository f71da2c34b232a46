# Part of a policy: two of DCGM's diagnostics on an NVIDIA node with 8 GPUs. This Job has not run on a GPU.
benchmarks:
  dcgm:
    reader: dcgm
    # With these named, a report that lacks them is inconclusive rather than a pass without figures.
    figures: ["gflops/*", "pcie-*"]
    # DCGM counts only whole rounds of work, so its gigaflops move in steps.
    tolerance: 5%
    job:
      template:
        spec:
          containers:
            - name: diag
              # Use the DCGM image that your GPU Operator runs. 4.0 and 4.1 leave out most GPUs' figures.
              image: nvcr.io/nvidia/cloud-native/dcgm:4.6.0-1-ubuntu24.04
              command: [sh, -c, "nv-hostengine && dcgmi diag --run pcie,diagnostic --json"]
              securityContext:
                capabilities: {add: [SYS_ADMIN]}
              resources:
                limits: {nvidia.com/gpu: 8}
