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

{{/* Not empty if the image is named by a tag alone, which may have been pushed again. */}}
{{- define "akash-ext.imageIsMutable" -}}
{{ if not (contains "@" (include "akash-ext.imageName" .)) }}true{{ end }}
{{- end }}

{{/* Takes (list . CONTAINER ANNOTATIONS). The revision rolls the pods on every upgrade of a tag. */}}
{{- define "akash-ext.podAnnotations" -}}
{{- $root := first . -}}
{{- $annotations := dict "kubectl.kubernetes.io/default-container" (index . 1) -}}
{{- if include "akash-ext.imageIsMutable" $root -}}
  {{- $_ := set $annotations "akash-ext.io/revision" (toString $root.Release.Revision) -}}
{{- end -}}
{{ merge $annotations (last . | default dict) | toYaml }}
{{- end }}

{{/*
Takes (list . RESOURCES). An init container that pulls the tag once for each pod. The main container
then finds the current image on the node, and needs no registry to restart, as it would with Always.
*/}}
{{- define "akash-ext.pullImage" -}}
{{- $root := first . -}}
{{- if and (include "akash-ext.imageIsMutable" $root) (eq (toString $root.Values.image.pullPolicy) "IfNotPresent") -}}
initContainers:
  - name: pull-image
    image: {{ include "akash-ext.imageName" $root | quote }}
    imagePullPolicy: Always
    command: ["true"]
    env:
      - {name: NVIDIA_VISIBLE_DEVICES, value: void}
    resources: {{- last . | toYaml | nindent 6 }}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
{{- end -}}
{{- end }}

{{- define "akash-ext.pullSecrets" -}}
imagePullSecrets:
{{- range .Values.image.pullSecrets }}
  - name: {{ quote . }}
{{- else }} []
{{- end }}
{{- end }}
