{{- $settings := .Values.telemetry.alerts }}
{{- if $settings.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit" $settings.labels) | nindent 2 }}
spec:
  groups:
    - name: gpurefit
      rules:
        {{- range .Files.Get "alerts.yaml" | fromYamlArray }}
        {{- if not (has .alert $settings.disabled) }}
        {{- $expr := .expr | replace "SLOW_DRAIN_MINUTES" (toString (int $settings.slowDrainMinutes)) }}
        {{- $expr = $expr | replace "STALLED_UPGRADE_MINUTES" (toString (int $settings.stalledUpgradeMinutes)) }}
        - alert: {{ .alert }}
          expr: {{ quote $expr }}
          for: {{ .for }}
          labels: {{- merge (deepCopy ($settings.alertLabels | default dict)) (pick . "severity") | toYaml | nindent 12 }}
          annotations:
            summary: {{ quote .summary }}
            description: {{ quote .description }}
            runbook_url: {{ printf "%s/%s.md" (trimSuffix "/" $settings.runbookBaseUrl) .runbook | quote }}
        {{- end }}
        {{- end }}
{{- end }}
