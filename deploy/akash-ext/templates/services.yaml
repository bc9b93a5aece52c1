apiVersion: v1
kind: Service
metadata: {{- include "akash-ext.metadata" (list . "") | nindent 2 }}
spec:
  selector: {{- include "akash-ext.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: operator, port: 8470, targetPort: operator}
{{- if .Values.tenant.enabled }}
---
apiVersion: v1
kind: Service
metadata: {{- include "akash-ext.metadata" (list . "-tenant") | nindent 2 }}
  annotations: {{- toYaml .Values.tenant.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.tenant.service.type }}
  selector: {{- include "akash-ext.selector" (list . "controller") | nindent 4 }}
  ports:
    - name: tenant
      port: 8471
      targetPort: tenant
      {{- with .Values.tenant.service.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
{{- end }}
