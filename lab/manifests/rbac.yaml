apiVersion: v1
kind: ServiceAccount
metadata: {name: gpurefit, namespace: gpurefit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpurefit}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [get, list, watch, create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: &read [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: *read
  - apiGroups: [batch]
    resources: [jobs]
    verbs: *read
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceslices, deviceclasses]
    verbs: *read
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: *read
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: *read
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: *read
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, controllerrevisions]
    verbs: *read
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, workloads/status]
    verbs: [patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [patch]
  - apiGroups: [ray.io]
    resources: [rayjobs, rayclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [patch]
  # Gangs, and the queues and topologies that they name.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads, localqueues]
    verbs: *read
  - apiGroups: [scheduling.run.ai]
    resources: [podgroups, queues]
    verbs: *read
  - apiGroups: [kai.scheduler]
    resources: [topologies]
    verbs: *read
  - apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: *read
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: *read
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: *read
  - apiGroups: [ray.io]
    resources: [rayclusters]
    verbs: *read
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: *read
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: *read
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpurefit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpurefit}
subjects:
  - {kind: ServiceAccount, name: gpurefit, namespace: gpurefit}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gpurefit, namespace: gpurefit}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, deletecollection]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, deletecollection]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpurefit, namespace: gpurefit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpurefit}
subjects:
  - {kind: ServiceAccount, name: gpurefit, namespace: gpurefit}
