# Part of a policy: rccl-tests' all-reduce within an AMD node with 8 GPUs. This Job has not run on a GPU.
benchmarks:
  rccl:
    # rccl-tests prints the table of nccl-tests.
    reader: nccl
    job:
      template:
        spec:
          containers:
            - name: rccl
              # Build it yourself, from docker/Dockerfile.ubuntu in github.com/ROCm/rccl.
              image: registry.example/rccl-tests:1
              command:
                - sh
                - -c
                - >-
                  mpirun --allow-run-as-root -np 8 --bind-to numa
                  /workspace/rccl-tests/build/all_reduce_perf -b 512M -e 8G -f 2 -g 1
              resources:
                limits: {amd.com/gpu: 8}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: shm, emptyDir: {medium: Memory}}
