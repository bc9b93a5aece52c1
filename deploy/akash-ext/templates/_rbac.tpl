{{/* A role and its binding. Takes a dict of root, name, account, rules and, for a Role, namespace. */}}
{{- define "akash-ext.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $metadata := dict "name" .name "labels" (include "akash-ext.labels" .root | fromYaml) -}}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{/* The rules below take the settings. A test keeps them equal to what the controller checks at start. */}}

{{- define "akash-ext.clusterRules" }}
- {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
{{- if has "publish-event" .allow }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, delete]}
{{- end }}
{{- if has "cordon" .allow }}
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
{{- end }}
{{- if or (has "cordon" .allow) (has "delete-dead-pods" .allow) }}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}
{{- if has "delete-dead-pods" .allow }}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- end }}

{{- define "akash-ext.ownRules" }}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [akash-ext-leader], verbs: [get, update]}
{{- if has "refresh-inventory" .allow }}
- {apiGroups: [""], resources: [pods], verbs: [create]}
- {apiGroups: [""], resources: [pods], resourceNames: [akash-ext-refresh], verbs: [get, patch, delete]}
{{- end }}
{{- end }}

{{- define "akash-ext.providerRules" }}
- {apiGroups: [apps], resources: [statefulsets], resourceNames: [{{ quote .providerName }}], verbs: [list, watch]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ .providerName }}-main], verbs: [get]}
{{- if .followLog }}
- {apiGroups: [""], resources: [pods/log], resourceNames: [{{ .providerName }}-0], verbs: [get]}
{{- end }}
{{- if has "restart-inventory" .allow }}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- end }}

{{- define "akash-ext.nodeEventRules" }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}

{{- define "akash-ext.agentRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch]}
{{- end }}
