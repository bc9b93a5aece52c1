{{- if .Values.agent.enabled }}
{{- $settings := include "akash-ext.settings" . | fromJson }}
{{- $kmsg := eq $settings.kernelLog "/dev/kmsg" }}
{{- $reboots := has "reboot-node" $settings.allow }}
{{- /* A directory, because a mounted file would stay the old one after a rotation. */}}
{{- $log := ternary $settings.kernelLog (dir $settings.kernelLog) $kmsg }}
{{- /* Without privilege or the NVIDIA runtime, the container could not open the driver's devices. */}}
{{- $probes := and (ne (toString ((.Values.config).agent).probe) "off") (or $kmsg .Values.agent.runtimeClassName) }}
{{- range $key, $_ := .Values.agent.nodeSelector }}
  {{- if or (hasPrefix "akash.network" $key) (eq $key "nvidia.com/gpu.present") }}
    {{- fail (printf "agent.nodeSelector: a cordoned node loses the label %s, and would lose its agent" $key) }}
  {{- end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "akash-ext.metadata" (list . "-agent") | nindent 2 }}
spec:
  # One node that is down must not stop an upgrade.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 50%}
  selector:
    matchLabels: {{- include "akash-ext.selector" (list . "agent") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "akash-ext.selector" (list . "agent") | nindent 8 }}
      annotations: {{- include "akash-ext.podAnnotations" (list . dict) | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name }}-agent
      {{- include "akash-ext.pullSecrets" . | nindent 6 }}
      enableServiceLinks: false
      {{- if $reboots }}
      hostPID: true
      {{- end }}
      terminationGracePeriodSeconds: 10
      priorityClassName: {{ .Values.agent.priorityClassName | quote }}
      {{- with .Values.agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{- toYaml .Values.agent.nodeSelector | nindent 8 }}
      tolerations:
        - {key: akash-ext.io/hold, operator: Exists}
        {{- with .Values.agent.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      containers:
        - name: agent
          {{- include "akash-ext.image" . | nindent 10 }}
          command: [akash-ext, agent]
          env:
            - {name: AKASH_EXT_CONFIG, value: /etc/akash-ext/config.toml}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- if $reboots }}
            {{- include "akash-ext.rebootEnv" . | nindent 12 }}
            {{- end }}
            {{- if .Values.agent.runtimeClassName }}
            # Every card, for queries only, and without taking one from the tenants.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- else }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- end }}
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if or $kmsg $reboots }}
            # Kubernetes has no narrower way to let a container open a device of the host.
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            # The log belongs to the syslog user.
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/akash-ext, readOnly: true}
            {{- if $reboots }}
            - {name: evidence, mountPath: {{ quote $settings.evidenceFolder }}}
            {{- end }}
            - {name: kernel-log, mountPath: {{ quote $log }}, readOnly: true}
            {{- with $settings.checkpoint }}
            - {name: checkpoint, mountPath: {{ dir . | quote }}, readOnly: true}
            {{- end }}
            {{- if $probes }}
            - {name: host-driver, mountPath: /driver-root/usr, readOnly: true}
            # The GPU Operator mounts its driver's root below this directory, at any time.
            - name: operator-driver
              mountPath: /driver-root/run/nvidia
              readOnly: true
              mountPropagation: HostToContainer
            {{- end }}
            {{- if .Values.agent.runtimeClassName }}
            # Akash's guide has the NVIDIA runtime ignore the variable in unprivileged containers.
            - {name: all-gpus, mountPath: /var/run/nvidia-container-devices/all, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.agent.runtimeClassName }}
        - name: all-gpus
          hostPath: {path: /dev/null}
        {{- end }}
        - name: config
          configMap: {name: {{ print .Release.Name (include "akash-ext.configSuffix" .) | quote }}}
        {{- if $reboots }}
        - name: evidence
          hostPath: {path: {{ quote $settings.evidenceFolder }}, type: DirectoryOrCreate}
        {{- end }}
        - name: kernel-log
          hostPath: {path: {{ quote $log }}}
        {{- with $settings.checkpoint }}
        - name: checkpoint
          hostPath: {path: {{ dir . | quote }}}
        {{- end }}
        {{- if $probes }}
        - name: host-driver
          hostPath: {path: /usr}
        - name: operator-driver
          hostPath: {path: /run/nvidia, type: DirectoryOrCreate}
        {{- end }}
{{- end }}
