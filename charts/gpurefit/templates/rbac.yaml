{{- /* A role and its binding. Without a namespace, they are cluster-wide. Without groups, they are the worker's. */}}
{{- define "gpurefit.grant" }}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- $metadata := pick . "name" "namespace" }}
{{- $_ := set $metadata "labels" (include "gpurefit.labels" (list .root dict) | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range .rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  {{- range .groups }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- else }}
  - {kind: ServiceAccount, name: {{ quote .root.Values.serviceAccount.name }}, namespace: gpurefit}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $rights := .Files.Get "rights.yaml" | fromYaml }}
{{- $cluster := concat $rights.observe.cluster .Values.rbac.extraClusterRules }}
{{- $namespace := concat $rights.observe.namespace .Values.rbac.extraNamespaceRules }}
{{- if .Values.rbac.operators }}
{{- $cluster = concat $cluster $rights.observeOperators.cluster }}
{{- end }}

{{- if include "gpurefit.mayEnforce" . }}
{{- $cluster = concat $cluster $rights.enforce.cluster }}
{{- $namespace = concat $namespace $rights.enforce.namespace }}
{{- if .Values.rbac.operators }}
{{- $cluster = concat $cluster $rights.enforceOperators.cluster }}
{{- end }}
{{- if or .Values.rbac.alwaysEnforce (dig "drain" "suspend" true .Values.policy) }}
{{- $cluster = concat $cluster $rights.suspend.cluster }}
{{- end }}
{{- if or .Values.rbac.alwaysEnforce (dig "drain" "surge" false .Values.policy) }}
{{- $cluster = concat $cluster $rights.surge.cluster }}
{{- end }}

{{- if or .Values.rbac.alwaysEnforce (eq (dig "podInit" "mode" "observe" .Values.policy) "enforce") }}
{{- range dig "podInit" "namespaces" list .Values.policy | uniq }}
{{- include "gpurefit.grant" (dict "root" $ "name" "gpurefit-pod-init" "namespace" . "rules" $rights.podInit.managed) }}
{{- else }}
{{- $cluster = concat $cluster $rights.podInit.managed }}
{{- end }}
{{- end }}
{{- end }}

{{- include "gpurefit.grant" (dict "root" . "name" "gpurefit" "rules" $cluster) }}
{{- include "gpurefit.grant" (dict "root" . "name" "gpurefit" "namespace" "gpurefit" "rules" $namespace) }}
{{- with .Values.rbac.tenantGroups }}
{{- $limits := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list "gpurefit-pod-limits") "verbs" (list "get") }}
{{- include "gpurefit.grant" (dict "root" $ "name" "gpurefit-tenants" "namespace" "gpurefit" "rules" (list $limits) "groups" .) }}
{{- end }}
{{- end }}
