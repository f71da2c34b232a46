# Lets the group `gpu-watchers` see all of `gpurefit ui`, and change nothing. See docs/ui.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpurefit-watcher}
rules:
  - {apiGroups: [""], resources: [nodes, pods, events], verbs: [list, watch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - apiGroups:
      - gpurefit.dev
      - policy
      # Who owns a pod, and which pods run only together.
      - apps
      - autoscaling
      - batch
      - batch.volcano.sh
      - jobset.x-k8s.io
      - kai.scheduler
      - kubeflow.org
      - kueue.x-k8s.io
      - leaderworkerset.x-k8s.io
      - ray.io
      - scheduling.k8s.io
      - scheduling.run.ai
      - scheduling.volcano.sh
      - scheduling.x-k8s.io
      - sparkoperator.k8s.io
      - trainer.kubeflow.org
      # GPUs and their drivers.
      - amd.com
      - kmm.sigs.x-k8s.io
      - nvidia.com
      - resource.k8s.io
    resources: ["*"]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpurefit-watcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpurefit-watcher}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: gpu-watchers}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gpurefit-watcher, namespace: gpurefit}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gpurefit-watcher, namespace: gpurefit}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpurefit-watcher}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: gpu-watchers}]
