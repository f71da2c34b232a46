# Part of a policy: AMD's test runner after each change to an AMD node. It must report TestPassed.
# gpurefit mounts its config.json. Its service account, in gpurefit's namespace, needs the rights that
# AMD's chart gives amd-gpu-operator-test-runner: it leaves Events and labels the node.
validation:
  tests:
    amd:
      timeout: 1h
      amdRunner: {framework: RVS, recipe: gst_single}
      job:
        template:
          spec:
            serviceAccountName: amd-test-runner
            containers:
              - name: test-runner
                image: docker.io/rocm/test-runner:v1.5.1
                securityContext: {privileged: true}
                env:
                  - {name: TEST_TRIGGER, value: MANUAL}
                  - {name: LOG_MOUNT_DIR, value: /var/log/amd-test-runner}
                  - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                  - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
                  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
                volumeMounts:
                  - {name: kfd, mountPath: /dev/kfd}
                  - {name: dri, mountPath: /dev/dri}
                  - {name: logs, mountPath: /var/log/amd-test-runner}
            volumes:
              - {name: kfd, hostPath: {path: /dev/kfd, type: CharDevice}}
              - {name: dri, hostPath: {path: /dev/dri, type: Directory}}
              - {name: logs, hostPath: {path: /var/log/amd-test-runner, type: DirectoryOrCreate}}
