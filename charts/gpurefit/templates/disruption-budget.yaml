{{- /* Over a single replica it would protect nothing, or block every drain. */}}
{{- if and .Values.worker.podDisruptionBudget (gt (int .Values.worker.replicas) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit" dict) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpurefit.selector" . | nindent 6 }}
{{- end }}
