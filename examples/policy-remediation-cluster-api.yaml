# Replaces a node by deleting its Cluster API Machine; its MachineSet then makes another. This assumes
# a self-managed cluster. Otherwise mount a kubeconfig for the management cluster and give it to the
# second kubectl. The service account needs `get` on nodes and `delete` on machines.cluster.x-k8s.io.
mode: enforce
remediation:
  mode: enforce
  replace:
    timeout: 30m
    job:
      template:
        spec:
          serviceAccountName: machine-replacer
          containers:
            - name: replace
              # Any image with sh and kubectl.
              image: docker.io/alpine/kubectl:1.34.1
              command:
                - sh
                - -ec
                - |
                  annotation() {
                    kubectl get node "$GPUREFIT_NODE" -o "jsonpath={.metadata.annotations.cluster\.x-k8s\.io/$1}"
                  }
                  machine=$(annotation machine)
                  namespace=$(annotation cluster-namespace)
                  kubectl delete machines.cluster.x-k8s.io "${machine:?}" -n "${namespace:?}" --wait=false
