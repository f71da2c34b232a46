# Lets the group `facilities` drain nodes through NodeRollouts, and do nothing else with them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gpurefit-rollouts}
rules:
  - apiGroups: [gpurefit.dev]
    resources: [noderollouts]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: gpurefit-facilities}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpurefit-rollouts}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: facilities}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: gpurefit-facilities}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [gpurefit.dev]
        apiVersions: ["*"]
        resources: [noderollouts]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - {name: facilities, expression: "'facilities' in request.userInfo.groups"}
  validations:
    - expression: "[object, oldObject].all(it, it == null || (has(it.spec.action) && it.spec.action == 'drain'))"
      message: facilities may only drain
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: gpurefit-facilities}
spec: {policyName: gpurefit-facilities, validationActions: [Deny]}
