# Part of a policy: an all-reduce across the 8 GPUs of each changed NVIDIA node. It fails on wrong results,
# and on a bus bandwidth below MIN_GBPS, as when NCCL has fallen back from NVLink to PCIe.
validation:
  tests:
    nvidia:
      timeout: 15m
      job:
        template:
          spec:
            containers:
              - name: nccl
                # Your own build of github.com/NVIDIA/nccl-tests, with all_reduce_perf on its PATH.
                image: registry.example/nccl-tests:latest
                env:
                  # Set it somewhat below what a healthy node of this type measures.
                  - {name: MIN_GBPS, value: "150"}
                command:
                  - sh
                  - -ec
                  - |
                    report=$(all_reduce_perf -b 1G -e 4G -f 2 -g 8) || { echo "$report"; exit 1; }
                    echo "$report" | awk -v least="$MIN_GBPS" '
                      { print }
                      /Avg bus bandwidth/ { measured = $NF }
                      END { exit !(measured + 0 >= least + 0) }'
                resources:
                  limits: {nvidia.com/gpu: 8}
                volumeMounts:
                  - {name: shm, mountPath: /dev/shm}
            volumes:
              - {name: shm, emptyDir: {medium: Memory}}
