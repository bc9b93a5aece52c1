{{/* The settings that templates need, with the product's defaults, as JSON. */}}
{{- define "akash-ext.settings" -}}
{{- $config := .Values.config | default dict -}}
{{- $provider := $config.provider | default dict -}}
{{- $actions := $config.actions | default dict -}}
{{- $agent := $config.agent | default dict -}}
{{- $allow := compact (dig "allow" (list "publish-event" "refresh-inventory") $actions) -}}
{{- $known := list "publish-event" "refresh-inventory" "restart-inventory" "cordon" "delete-dead-pods" "reboot-node" -}}
{{- range $allow -}}
  {{- if not (or (has . $known) (contains "/" .)) -}}
    {{- fail (printf "config.actions.allow: unknown action %q; choose from %s" . (join ", " $known)) -}}
  {{- end -}}
{{- end -}}
{{- dict
  "allow" $allow
  "providerNamespace" ($provider.namespace | default "akash-services")
  "providerName" ($provider.name | default "akash-provider")
  "inventoryName" ($provider.inventory_name | default "operator-inventory")
  "followLog" (ne (toString $provider.follow_log) "false")
  "refreshImage" ($actions.refresh_image | default "akash-ext.invalid/never-pulled")
  "evidenceFolder" ($agent.evidence_folder | default "/var/lib/akash-ext/evidence")
  "kernelLog" ($agent.kernel_log | default "/dev/kmsg")
  "checkpoint" (dig "kubelet_checkpoint" "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint" $agent)
  | toJson -}}
{{- end }}

{{- define "akash-ext.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- $settings := include "akash-ext.settings" . | fromJson -}}
{{- $tenant := .Values.tenant -}}
{{- $tls := and $tenant.enabled $tenant.tlsSecretName -}}
{{- range $table := list "state" "http" "actions" "agent" -}}
  {{- $_ := set $config $table (get $config $table | default dict) -}}
{{- end -}}

{{- if eq .Release.Namespace $settings.providerNamespace -}}
  {{- fail "install into a namespace of its own: the provider's holds its wallet" -}}
{{- end -}}
{{- if (($config.plugins).notify).urls -}}
  {{- fail "config.plugins.notify.urls would put tokens in a ConfigMap; use notify.secretName" -}}
{{- end -}}
{{- if regexMatch "://[^/]*(@|[?]|/.)" (($config.chain).rpc_url | default "" | toString) -}}
  {{- fail "config.chain.rpc_url may hold a token, which would be in a ConfigMap; set AKASH_EXT_CHAIN_RPC_URL in a Secret, and name that in controller.envFrom" -}}
{{- end -}}
{{- range $name, $text := .Values.pluginFiles -}}
  {{- if or (eq $name "config.toml") (not (regexMatch "^[A-Za-z0-9_][A-Za-z0-9_.-]*$" $name)) -}}
    {{- fail (printf "pluginFiles: %q must be a plain file name, such as my_plugin.py" $name) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $table := $config.plugins -}}
  {{- $file := ($table).file | default "" | toString | splitList ":" | first -}}
  {{- if and (regexMatch "^[^/]+[.]py$" $file) (ne (toString $table.enabled) "false") (not (hasKey ($.Values.pluginFiles | default dict) $file)) -}}
    {{- fail (printf "config.plugins.%s.file names %s, which is not in pluginFiles" $name $file) -}}
  {{- end -}}
{{- end -}}
{{- if and $tenant.enabled (not $tls) (not $config.http.tenant_proxy_ends_tls) -}}
  {{- fail "tenant.enabled needs tenant.tlsSecretName, or config.http.tenant_proxy_ends_tls" -}}
{{- end -}}

{{- $ours := dict
  "state" (dict "namespace" .Release.Namespace)
  "http" (dict
    "operator_listen" "0.0.0.0:8470"
    "tenant_listen" (ternary "0.0.0.0:8471" "" $tenant.enabled)
    "tenant_cert_file" (ternary "/etc/akash-ext-tls/tls.crt" "" (not (empty $tls)))
    "tenant_key_file" (ternary "/etc/akash-ext-tls/tls.key" "" (not (empty $tls)))) -}}
{{- range $table, $keys := $ours -}}
  {{- range $key, $value := $keys -}}
    {{- $given := get (get $config $table) $key -}}
    {{- if and $given (ne (toString $given) $value) -}}
      {{- fail (printf "config.%s.%s is the chart's to set, from the release's namespace and the tenant values" $table $key) -}}
    {{- end -}}
    {{- $_ := set (get $config $table) $key $value -}}
  {{- end -}}
{{- end -}}
{{- $service := list .Release.Name (print .Release.Name "." .Release.Namespace) -}}
{{- $_ := set $config.http "operator_hosts" (concat $service ($config.http.operator_hosts | default list)) -}}
{{- $_ := set $config.agent "driver_root" ($config.agent.driver_root | default "/driver-root") -}}
{{- $_ := set $config.actions "allow" $settings.allow -}}
{{- include "akash-ext.tomlTable" (list "" $config) | trim -}}
{{- end }}

{{/* Named by its content, so that a change rolls the pods. */}}
{{- define "akash-ext.configSuffix" -}}
-config-{{ print (include "akash-ext.config" .) (.Values.pluginFiles | default dict | toJson) | sha256sum | trunc 10 }}
{{- end }}
