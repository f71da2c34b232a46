apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  - level: None
    users: [lab, controllers, "system:apiserver", "system:anonymous"]
  - level: Metadata
    verbs: [get, list, watch]
  # A response's resourceVersion tells the referee who made a change that its watch saw.
  - level: RequestResponse
    resources:
      - group: ""
        resources: [nodes, nodes/status, pods, pods/eviction, configmaps]
  - level: Request
    resources:
      - group: ""
        resources: [events]
      - group: events.k8s.io
  - level: Metadata
