{{- define "gpurefit.environment" -}}
{{- with .Values.temporal -}}
- {name: TEMPORAL_ADDRESS, value: {{ quote .address }}}
- {name: TEMPORAL_NAMESPACE, value: {{ quote .namespace }}}
{{- if or .tls.enabled .tls.serverName .tls.caSecret.name .tls.clientSecret.name .apiKeySecret.name }}
- {name: TEMPORAL_TLS, value: "true"}
{{- end }}
{{- with .tls.serverName }}
- {name: TEMPORAL_TLS_SERVER_NAME, value: {{ quote . }}}
{{- end }}
{{- if .tls.caSecret.name }}
- {name: TEMPORAL_TLS_SERVER_CA_CERT_PATH, value: /etc/gpurefit/temporal-ca/{{ .tls.caSecret.key }}}
{{- end }}
{{- if .tls.clientSecret.name }}
- {name: TEMPORAL_TLS_CLIENT_CERT_PATH, value: /etc/gpurefit/temporal-client/{{ .tls.clientSecret.certKey }}}
- {name: TEMPORAL_TLS_CLIENT_KEY_PATH, value: /etc/gpurefit/temporal-client/{{ .tls.clientSecret.privateKey }}}
{{- end }}
{{- if .apiKeySecret.name }}
- {name: TEMPORAL_API_KEY, valueFrom: {secretKeyRef: {{ toJson .apiKeySecret }}}}
{{- end }}
{{- end }}
- {name: GPUREFIT_HTTP_ADDRESS, value: "{{ .Values.worker.listenHost }}:{{ .Values.worker.port }}"}
- {name: GPUREFIT_LOG_LEVEL, value: {{ .Values.telemetry.logs.level }}}
- {name: GPUREFIT_LOG_FORMAT, value: {{ .Values.telemetry.logs.format }}}
{{- if .Values.alertReceiver.enabled }}
- {name: GPUREFIT_ALERTS_ADDRESS, value: "{{ .Values.worker.listenHost }}:{{ .Values.alertReceiver.port }}"}
- {name: GPUREFIT_ALERTS_TOKEN_FILE, value: /etc/gpurefit/alerts-token/{{ .Values.alertReceiver.tokenSecret.key }}}
{{- end }}
{{- with .Values.telemetry.traces }}
{{- if .endpoint }}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote .endpoint }}}
{{- if .headersSecret.name }}
- {name: OTEL_EXPORTER_OTLP_HEADERS, valueFrom: {secretKeyRef: {{ toJson .headersSecret }}}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Every Secret that is mounted, by volume name. */}}
{{- define "gpurefit.secretMounts" -}}
{{- $ours := dict "temporal-ca" .Values.temporal.tls.caSecret.name "temporal-client" .Values.temporal.tls.clientSecret.name }}
{{- if .Values.alertReceiver.enabled }}
{{- $_ := set $ours "alerts-token" .Values.alertReceiver.tokenSecret.name }}
{{- end }}
{{- range $volume, $secret := $ours }}
{{- if $secret }}
{{ $volume }}: {secretName: {{ quote $secret }}, mountPath: /etc/gpurefit/{{ $volume }}}
{{- end }}
{{- end }}
{{- range $index, $mount := .Values.worker.secretMounts }}
secret-{{ $index }}: {{ toJson $mount }}
{{- end }}
{{- end }}
