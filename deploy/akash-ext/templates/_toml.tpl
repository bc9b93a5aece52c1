{{/*
Helm holds every number of a values file as a float, and toToml would write 30 as 30.0.
JSON writes it whole, and spells strings and booleans as TOML does.
*/}}

{{/* Takes (list DOTTED_NAME TABLE). */}}
{{- define "akash-ext.tomlTable" -}}
{{- $name := first . -}}
{{- if $name }}

[{{ $name }}]
{{- end -}}
{{- range $key, $value := last . -}}
{{- if not (or (kindIs "map" $value) (kindIs "invalid" $value)) }}
{{ include "akash-ext.tomlKey" $key }} = {{ include "akash-ext.tomlValue" $value }}
{{- end -}}
{{- end -}}
{{- range $key, $value := last . -}}
  {{- if kindIs "map" $value -}}
    {{- $path := list $name (include "akash-ext.tomlKey" $key) | compact | join "." -}}
    {{- include "akash-ext.tomlTable" (list $path $value) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "akash-ext.tomlKey" -}}
{{ ternary . (toJson .) (regexMatch "^[A-Za-z0-9_-]+$" .) }}
{{- end }}

{{- define "akash-ext.tomlValue" -}}
{{- $parts := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- $pair := list (include "akash-ext.tomlKey" $key) (include "akash-ext.tomlValue" $value) -}}
    {{- $parts = append $parts (join " = " $pair) -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $parts) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}
    {{- $parts = append $parts (include "akash-ext.tomlValue" .) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $parts) -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end }}
