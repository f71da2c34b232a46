{{- define "gpurefit.selector" -}}
app.kubernetes.io/name: gpurefit
app.kubernetes.io/component: worker
{{- end }}

{{/* Takes the root context and further labels. Ours win, so that no selector is broken. */}}
{{- define "gpurefit.labels" -}}
{{- $root := first . }}
{{- $ours := include "gpurefit.selector" $root | fromYaml }}
{{- $_ := set $ours "app.kubernetes.io/instance" $root.Release.Name }}
{{- $_ := set $ours "app.kubernetes.io/version" $root.Chart.AppVersion }}
{{- $_ := set $ours "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- merge $ours (last .) | toYaml }}
{{- end }}

{{/* Takes the root context, a name and further labels. */}}
{{- define "gpurefit.metadata" -}}
name: {{ index . 1 | quote }}
namespace: gpurefit
labels:
  {{- include "gpurefit.labels" (list (first .) (last .)) | nindent 2 }}
{{- end }}

{{- define "gpurefit.image" -}}
{{- with .Values.image }}
{{- list (trimSuffix "/" .registry) .repository | compact | join "/" }}
{{- if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* Not empty when the service account gets the rights of enforce mode. */}}
{{- define "gpurefit.mayEnforce" -}}
{{- if or .Values.rbac.alwaysEnforce (eq (dig "mode" "observe" .Values.policy) "enforce") }}true{{ end }}
{{- end }}
