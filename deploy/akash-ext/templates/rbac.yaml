{{- $settings := include "akash-ext.settings" . | fromJson }}
{{- $global := include "akash-ext.globalName" . }}
{{- $controller := dict "root" . "account" .Release.Name }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "akash-ext.metadata" (list . "") | nindent 2 }}
{{- include "akash-ext.grant" (merge (dict "name" $global "rules" (include "akash-ext.clusterRules" $settings)) $controller) }}
{{- include "akash-ext.grant" (merge (dict "name" .Release.Name "namespace" .Release.Namespace "rules" (include "akash-ext.ownRules" $settings)) $controller) }}
{{- include "akash-ext.grant" (merge (dict "name" $global "namespace" $settings.providerNamespace "rules" (include "akash-ext.providerRules" $settings)) $controller) }}
{{- if has "cordon" $settings.allow }}
{{- include "akash-ext.grant" (merge (dict "name" (print $global ".node-events") "namespace" "default" "rules" (include "akash-ext.nodeEventRules" $settings)) $controller) }}
{{- end }}
{{- if .Values.agent.enabled }}
{{- $agent := print .Release.Name "-agent" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "akash-ext.metadata" (list . "-agent") | nindent 2 }}
{{- include "akash-ext.grant" (dict "root" . "account" $agent "name" $agent "namespace" .Release.Namespace "rules" (print (include "akash-ext.agentRules" $settings) (include "akash-ext.rebootRules" $settings))) }}
{{- end }}
