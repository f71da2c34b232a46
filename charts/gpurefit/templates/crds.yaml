{{- /* Written by `make generate`. */}}
{{- if or (not .Values.crds) .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderollouts.gpurefit.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: gpurefit.dev
  scope: Cluster
  names:
    kind: NodeRollout
    plural: noderollouts
    singular: noderollout
    categories:
    - gpurefit
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Goal
      type: string
      jsonPath: .status.goal
      priority: 0
    - name: Phase
      type: string
      jsonPath: .status.phase
      priority: 0
    - name: Done
      type: string
      jsonPath: .status.progress
      priority: 0
    - name: Complete
      type: string
      jsonPath: .status.conditions[?(@.type=="Complete")].status
      priority: 0
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
      priority: 0
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Complete")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        description: Upgrades, reboots or drains a set of GPU nodes, once.
        properties:
          spec:
            type: object
            properties:
              name:
                type: string
                description: 'Leave it out: the object''s name is the rollout''s.'
                nullable: true
              action:
                type: string
                description: '`upgrade` reaches `version` and `steps`. `drain` empties all its nodes together. `test` measures.'
                enum:
                - upgrade
                - reboot
                - drain
                - test
                nullable: true
              version:
                type: string
                description: The driver version to reach.
                nullable: true
              steps:
                type: array
                description: Other things to change under the same drain.
                items:
                  type: object
                  required:
                  - name
                  - version
                  properties:
                    name:
                      type: string
                      description: One of the policy's `steps`.
                    version:
                      type: string
                      description: The version to reach.
                nullable: true
              benchmarks:
                type: array
                description: Names from the policy's `benchmarks`, to run before and after the change, or in a test.
                items:
                  type: string
                nullable: true
              takeBusy:
                type: boolean
                description: 'For `test`: drain the nodes that have work. Otherwise it takes idle ones, and gives way to jobs.'
                nullable: true
              onlyIf:
                type: object
                description: 'For `reboot`: take only the nodes that meet one of these conditions.'
                properties:
                  rebootRequired:
                    type: boolean
                    description: The host asks for a reboot, by `/var/run/reboot-required` or `needs-restarting`.
                  uptimeOver:
                    type: string
                    description: The host has been up for longer than this.
                nullable: true
              nodeSelector:
                type: object
                description: Labels of the nodes to take. With no selector of any kind, every GPU node in the policy's scope.
                additionalProperties:
                  type: string
                nullable: true
              matchExpressions:
                type: array
                description: Further conditions on their labels, as in a Kubernetes label selector.
                items:
                  type: object
                  required:
                  - key
                  - operator
                  properties:
                    key:
                      type: string
                    operator:
                      type: string
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                    values:
                      type: array
                      items:
                        type: string
                nullable: true
              nodes:
                type: array
                description: Their names. A node must meet all the selectors that are given.
                items:
                  type: string
                nullable: true
              maxUnavailable:
                x-kubernetes-int-or-string: true
                description: A count, or a percentage of the selected nodes. It can only tighten the policy's budget.
                nullable: true
              canary:
                type: object
                properties:
                  nodes:
                    type: integer
                    description: How many nodes go first.
                    minimum: 1
                  soak:
                    type: string
                    description: How long they must stay healthy before the rest follow.
                nullable: true
              startAt:
                type: string
                description: No node is taken before this time. A drain's nodes are empty by then.
                nullable: true
              deadline:
                type: string
                description: A time, or a duration from the start. Until then, wait for running work rather than evict it.
                nullable: true
              first:
                type: array
                description: 'Nodes to take before all others, in this order: a way to choose the canaries.'
                items:
                  type: string
                nullable: true
              urgent:
                type: boolean
                description: Ignore maintenance windows and freezes, if the policy's `upgrade.allowUrgent` permits.
                nullable: true
              approval:
                type: boolean
                description: Wait until a person approves, and ask again if more nodes are selected later.
                nullable: true
              paused:
                type: boolean
                description: Start no more nodes while this is set.
              strict:
                type: boolean
                description: It is not Complete if it skipped a node.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              phase:
                type: string
              message:
                type: string
              goal:
                type: string
              identity:
                type: string
              progress:
                type: string
              counts:
                type: object
                additionalProperties:
                  type: integer
              plan:
                type: string
              startedAt:
                type: string
              finishedAt:
                type: string
              conditions:
                type: array
                items:
                  type: object
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  properties:
                    type:
                      type: string
                      enum:
                      - Complete
                      - Ready
                      - Reconciling
                      - Stalled
                    status:
                      type: string
                      enum:
                      - 'True'
                      - 'False'
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
            default:
              observedGeneration: -1
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeoperations.gpurefit.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
spec:
  group: gpurefit.dev
  scope: Cluster
  names:
    kind: NodeOperation
    plural: nodeoperations
    singular: nodeoperation
    categories:
    - gpurefit
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.node
      priority: 0
    - name: Cause
      type: string
      jsonPath: .spec.cause
      priority: 0
    - name: Outcome
      type: string
      jsonPath: .spec.outcome
      priority: 0
    - name: By
      type: string
      jsonPath: .spec.commands[0].by
      priority: 0
    - name: Started
      type: date
      jsonPath: .spec.startedAt
      priority: 0
    - name: Finished
      type: date
      jsonPath: .spec.finishedAt
      priority: 0
    - name: Rollout
      type: string
      jsonPath: .spec.rollout
      priority: 1
    - name: Reason
      type: string
      jsonPath: .spec.commands[0].reason
      priority: 1
    - name: Message
      type: string
      jsonPath: .spec.message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        required:
        - spec
        description: One time that a GPU node was out of service.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-map-type: atomic
{{- end }}
