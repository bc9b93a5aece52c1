{{- if .Values.networkPolicy.enabled }}
{{- $settings := include "akash-ext.settings" . | fromJson }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "akash-ext.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "akash-ext.selector" (list . "controller") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8470}]
      from:
        # The provider's price script asks /bid.
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $settings.providerNamespace }}}
          podSelector:
            matchLabels: {app: {{ quote $settings.providerName }}}
        {{- with .Values.networkPolicy.operatorFrom }}{{ toYaml . | nindent 8 }}{{ end }}
    {{- if .Values.tenant.enabled }}
    - ports: [{port: 8471}]
    {{- end }}
{{- if .Values.agent.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "akash-ext.metadata" (list . "-agent") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "akash-ext.selector" (list . "agent") | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
{{- end }}
