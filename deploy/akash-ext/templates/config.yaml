apiVersion: v1
kind: ConfigMap
metadata: {{- include "akash-ext.metadata" (list . (include "akash-ext.configSuffix" .)) | nindent 2 }}
# The controller may update ConfigMaps here, and must not be able to steer the agent through this one.
immutable: true
data:
  config.toml: | {{- include "akash-ext.config" . | nindent 4 }}
  {{- range $name, $text := .Values.pluginFiles }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
