apiVersion: v1
kind: Service
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit" dict) | nindent 2 }}
spec:
  clusterIP: None
  {{- /* A worker that is not ready is the one whose metrics say why. */}}
  publishNotReadyAddresses: true
  selector: {{- include "gpurefit.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.worker.port }}, targetPort: http}
---
{{- /* It gives each pod of a benchmark a name in DNS, so it needs no ports. */}}
apiVersion: v1
kind: Service
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit-benchmarks" dict) | nindent 2 }}
spec:
  clusterIP: None
  {{- /* A pod may not be ready until it has met its partner. */}}
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/managed-by: gpurefit
    gpurefit/task: benchmark
{{- if .Values.alertReceiver.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit-alerts" dict) | nindent 2 }}
spec:
  selector: {{- include "gpurefit.selector" . | nindent 4 }}
  ports:
    - {name: alerts, port: {{ .Values.alertReceiver.port }}, targetPort: alerts}
{{- end }}
