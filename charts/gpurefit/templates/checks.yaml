{{- /* What the schema cannot say, or cannot say clearly. */}}
{{- if ne .Release.Namespace "gpurefit" }}
{{- fail (printf "gpurefit keeps its policy and ledger in the namespace gpurefit, and cannot run in %q: use --namespace gpurefit" .Release.Namespace) }}
{{- end }}
{{- if not .Values.temporal.address }}
{{- fail "temporal.address: required; give the host:port of an existing Temporal" }}
{{- end }}
{{- if .Values.alertReceiver.enabled }}
{{- if not .Values.alertReceiver.tokenSecret.name }}
{{- fail "alertReceiver.tokenSecret.name: required; without a token, any pod could report a node as faulty" }}
{{- end }}
{{- if eq (int .Values.alertReceiver.port) (int .Values.worker.port) }}
{{- fail "alertReceiver.port: must differ from worker.port" }}
{{- end }}
{{- end }}
