{{/* The agent's means to reboot its node. They take the settings, and are used only with reboot-node. */}}

{{/* Variables, not config.toml: a copy of that file must reboot no machine on which it is tried. */}}
{{- define "akash-ext.rebootEnv" -}}
- name: AKASH_EXT_REBOOT_COMMAND
  value: nsenter --target 1 --mount -- systemctl reboot
- name: AKASH_EXT_BUG_REPORT_COMMAND
  value: |
    nsenter --target 1 --mount -- sh -c '
    cd "$EVIDENCE" || exit
    root=/run/nvidia/driver
    if [ -x $root/usr/bin/nvidia-bug-report.sh ]; then
      chroot $root sh -c "cd /tmp && nvidia-bug-report.sh --safe-mode"
      mv $root/tmp/nvidia-bug-report.log* .
    else
      nvidia-bug-report.sh --safe-mode
    fi'
{{- end }}

{{/* The agent may read the orders, and write none. */}}
{{- define "akash-ext.rebootRules" }}
{{- if has "reboot-node" .allow }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [akash-ext-control], verbs: [get]}
{{- end }}
{{- end }}
