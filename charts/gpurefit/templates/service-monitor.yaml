{{- if .Values.telemetry.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit" .Values.telemetry.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "gpurefit.selector" . | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ quote .Values.telemetry.serviceMonitor.interval }}}
{{- end }}
