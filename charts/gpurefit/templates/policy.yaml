{{- /* The ledger, gpurefit-ledger, is not here: the engine makes it, and it outlives any release. */}}
{{- if .Values.policyConfigMap.create -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit-policy" dict) | nindent 2 }}
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
{{- end }}
