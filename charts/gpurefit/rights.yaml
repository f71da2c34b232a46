# Every right of the worker. The chart's roles are made from this, and `gpurefit doctor` checks against it.

# Always, and all that observe mode has.
observe:
  cluster:
    - {apiGroups: [""], resources: [nodes, pods], verbs: &read [get, list, watch]}
    - {apiGroups: ["", events.k8s.io], resources: [events], verbs: *read}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
    - apiGroups: [apps]
      resources: [daemonsets, deployments, replicasets, statefulsets, controllerrevisions]
      verbs: *read
    - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: *read}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: *read}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, deviceclasses], verbs: *read}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: *read}
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups, workloads], verbs: *read}
    - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: *read}
    - {apiGroups: [gpurefit.dev], resources: [noderollouts, nodeoperations], verbs: *read}
    # `doctor` names the admission rules that see our pods.
    - apiGroups: [admissionregistration.k8s.io]
      resources:
        - validatingadmissionpolicies
        - validatingadmissionpolicybindings
        - validatingwebhookconfigurations
        - mutatingwebhookconfigurations
      verbs: [list]
    # Gangs, and the queues and topologies that they name. Granted even where the kind is not installed yet.
    - {apiGroups: [kueue.x-k8s.io], resources: [workloads, localqueues], verbs: *read}
    - {apiGroups: [scheduling.run.ai], resources: [podgroups, queues], verbs: *read}
    - {apiGroups: [kai.scheduler], resources: [topologies, schedulingshards], verbs: *read}
    - {apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: *read}
    - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: *read}
    - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: *read}
    - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: *read}
    - apiGroups: [kubeflow.org]
      resources: &kubeflow [pytorchjobs, mpijobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs]
      verbs: *read
    - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: *read}
    - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: *read}
    - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: *read}
  namespace:
    - {apiGroups: [""], resources: [configmaps], verbs: *read}
    # In a Role this reaches only our own namespace, whose Pod Security level `doctor` reads.
    - {apiGroups: [""], resources: [namespaces], verbs: [get]}
    - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}

# With `mode: enforce`.
enforce:
  cluster:
    - {apiGroups: [""], resources: [nodes], verbs: [patch]}
    # To ask for a checkpoint, to stop GPU operands, and to force where the policy says so.
    - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create]}
    # To keep a notice of maintenance current until its day.
    - {apiGroups: [""], resources: [events], verbs: [patch]}
    # Their finalizer and their status.
    - {apiGroups: [gpurefit.dev], resources: [noderollouts, noderollouts/status], verbs: [patch]}
    - {apiGroups: [gpurefit.dev], resources: [nodeoperations], verbs: [create, patch, delete]}
  namespace:
    # Host tasks and validation Jobs.
    - {apiGroups: [""], resources: [pods], verbs: [create, delete, deletecollection]}
    # The output of those that fail.
    - {apiGroups: [""], resources: [pods/log], verbs: [get]}
    - {apiGroups: [batch], resources: [jobs], verbs: [create, delete, deletecollection]}
    # The ledger, and evidence of faults.
    - {apiGroups: [""], resources: [configmaps], verbs: [create, update, patch, delete]}
    # Those that the policy names.
    - {apiGroups: [""], resources: [secrets], verbs: [get]}

# With `mode: enforce`, unless `drain.suspend` is false.
suspend:
  cluster:
    - &jobs {apiGroups: [batch], resources: [jobs, jobs/status], verbs: [patch]}
    - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [patch, delete]}
    - &jobsets {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [patch]}
    - &trainjobs {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [patch]}
    - {apiGroups: [ray.io], resources: [rayjobs], verbs: [patch]}
    - &kubeflowjobs {apiGroups: [kubeflow.org], resources: *kubeflow, verbs: [patch]}
    - &spark {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [patch]}

# With `mode: enforce` and `drain.surge`.
surge:
  cluster:
    - {apiGroups: [apps], resources: [deployments], verbs: [patch]}

# With `podInit.mode: enforce` as well: in each of `podInit.namespaces`, or without any in all.
podInit:
  managed:
    - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [patch]}
    - *jobs
    - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [patch]}
    - *jobsets
    - *trainjobs
    - {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [patch]}
    - *kubeflowjobs
    - *spark
    - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [patch]}

# With `rbac.operators`.
observeOperators:
  cluster:
    - {apiGroups: [nvidia.com], resources: [clusterpolicies, nvidiadrivers], verbs: *read}
    - {apiGroups: [amd.com], resources: [deviceconfigs], verbs: *read}
    - {apiGroups: [kmm.sigs.x-k8s.io], resources: [modules, nodemodulesconfigs], verbs: *read}

# With `rbac.operators` and `mode: enforce`.
enforceOperators:
  cluster:
    - {apiGroups: [nvidia.com], resources: [clusterpolicies, nvidiadrivers], verbs: [patch]}
    - {apiGroups: [amd.com], resources: [deviceconfigs], verbs: [patch]}
