# Repairs AMD nodes, and tests each with AMD's test runner. The service account is yours to create in
# gpurefit's namespace, with the rights of the operator's amd-gpu-operator-test-runner.
mode: enforce
remediation:
  mode: enforce
  rules:
    "AMDGPU*": {rebootTimeout: 15m}
  tests:
    amd:
      timeout: 80m
      # With an AGFHC image, use `{framework: AGFHC}`: each fault then gets its own recipe.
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
              - {name: kfd, hostPath: {path: /dev/kfd}}
              - {name: dri, hostPath: {path: /dev/dri}}
              - {name: logs, hostPath: {path: /var/log/amd-test-runner, type: DirectoryOrCreate}}
