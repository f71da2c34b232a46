{{- if .Values.telemetry.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit-dashboard" .Values.telemetry.dashboard.labels) | nindent 2 }}
data:
  gpurefit.json: |
    {{- .Files.Get "dashboards/gpurefit.json" | nindent 4 }}
{{- end }}
