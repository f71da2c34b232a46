# Part of a policy: nccl-tests' all-reduce on NVIDIA nodes with 8 GPUs. Neither Job has run on a GPU.
# NVIDIA's repository has no image. This one is built from github.com/coreweave/nccl-tests, and has Open MPI
# and sshd too. Choose a tag whose CUDA runs on both the old driver and the new.
benchmarks:
  # Within one node, over NVLink or PCIe. The figure is the bus bandwidth at the largest size, 8G.
  nccl:
    reader: nccl
    job:
      template:
        spec:
          containers:
            - name: nccl
              image: ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.30.4-1-2eedd7c
              command: [sh, -c, "/opt/nccl-tests/build/all_reduce_perf -b 512M -e 8G -f 2 -g 8"]
              resources:
                limits: {nvidia.com/gpu: 8}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: shm, emptyDir: {medium: Memory}}

  # Between two nodes. The first pod starts the ranks of the second over SSH, with a key that you make once:
  #   ssh-keygen -t ed25519 -N '' -f key
  #   kubectl -n gpurefit create secret generic benchmark-ssh \
  #     --from-file=id_ed25519=key --from-file=authorized_keys=key.pub
  nccl-pair:
    reader: nccl
    nodes: 2
    job:
      template:
        spec:
          containers:
            - name: nccl
              image: ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.30.4-1-2eedd7c
              command:
                - bash
                - -ec
                - |
                  if [ "$JOB_COMPLETION_INDEX" != 0 ]; then
                    /usr/sbin/sshd
                    until [ -e /tmp/done ]; do sleep 1; done
                    exit
                  fi
                  partner=${GPUREFIT_LEADER/-0./-1.}
                  until ssh -o BatchMode=yes -o ConnectTimeout=5 "$partner" true; do sleep 2; done
                  /opt/hpcx/ompi/bin/mpirun --allow-run-as-root -np 16 -H "localhost:8,$partner:8" \
                    --bind-to none --mca orte_keep_fqdn_hostnames 1 \
                    -x LD_LIBRARY_PATH -x NCCL_SOCKET_IFNAME=eth0 \
                    /opt/nccl-tests/build/all_reduce_perf -b 512M -e 8G -f 2 -g 1
                  # The Job ends only when both pods have, and the partner may hang up before it answers.
                  ssh "$partner" touch /tmp/done || true
              securityContext:
                # RDMA pins memory, and sshd confines its child with chroot.
                capabilities: {add: [IPC_LOCK, SYS_CHROOT]}
              resources:
                # Ask for the fabric as your training jobs do. Without it, this measures the pod network.
                limits: {nvidia.com/gpu: 8, rdma/ib: 1}
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
                - {name: ssh, mountPath: /root/.ssh}
          volumes:
            - {name: shm, emptyDir: {medium: Memory}}
            # 256 is the mode 0400: ssh refuses a key that others can read.
            - {name: ssh, secret: {secretName: benchmark-ssh, defaultMode: 256}}
