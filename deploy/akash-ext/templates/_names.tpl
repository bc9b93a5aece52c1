{{/* Takes (list . COMPONENT). */}}
{{- define "akash-ext.selector" -}}
app.kubernetes.io/name: akash-ext
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "akash-ext.labels" -}}
app.kubernetes.io/name: akash-ext
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes (list . SUFFIX). */}}
{{- define "akash-ext.metadata" -}}
{{- $root := first . -}}
name: {{ print $root.Release.Name (last .) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- include "akash-ext.labels" $root | nindent 2 }}
{{- end }}

{{/* For objects outside the release's namespace, where two releases could collide. */}}
{{- define "akash-ext.globalName" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}
{{- end }}

{{- define "akash-ext.imageName" -}}
{{- $hint := "image.repository is required: build deploy/Dockerfile and name the image here" -}}
{{ printf "%s:%v" (required $hint .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "akash-ext.image" -}}
image: {{ include "akash-ext.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes (list . ANNOTATIONS). Without a digest the image may have changed, so every upgrade rolls. */}}
{{- define "akash-ext.podAnnotations" -}}
{{- $root := first . -}}
{{- $annotations := dict -}}
{{- if not (contains "@" (include "akash-ext.imageName" $root)) -}}
  {{- $_ := set $annotations "akash-ext.io/revision" (toString $root.Release.Revision) -}}
{{- end -}}
{{ merge $annotations (last . | default dict) | toYaml }}
{{- end }}

{{- define "akash-ext.pullSecrets" -}}
imagePullSecrets:
{{- range .Values.image.pullSecrets }}
  - name: {{ quote . }}
{{- else }} []
{{- end }}
{{- end }}
