{{- $tls := and .Values.tenant.enabled .Values.tenant.tlsSecretName }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "akash-ext.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas | default 1 }}
  # The new pod is a standby until the old one hands over. With a bad config it never becomes ready.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "akash-ext.selector" (list . "controller") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "akash-ext.selector" (list . "controller") | nindent 8 }}
      annotations: {{- include "akash-ext.podAnnotations" (list . .Values.controller.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- include "akash-ext.pullSecrets" . | nindent 6 }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      priorityClassName: {{ .Values.controller.priorityClassName | quote }}
      nodeSelector: {{- toYaml .Values.controller.nodeSelector | nindent 8 }}
      affinity:
        {{- $affinity := .Values.controller.affinity | default dict }}
        {{- with $affinity }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- if not (hasKey $affinity "nodeAffinity") }}
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            # The inventory operator takes this label off a cordoned node, and its GPU label too.
            - weight: 100
              preference:
                matchExpressions:
                  - {key: akash.network, operator: Exists}
            - weight: 80
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: DoesNotExist}
                  - {key: feature.node.kubernetes.io/pci-10de.present, operator: DoesNotExist}
                  - {key: amd.com/gpu.device-id, operator: DoesNotExist}
        {{- end }}
      {{- if gt (int .Values.controller.replicas) 1 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          # A rollout's new pods may share nodes with the old ones.
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "akash-ext.selector" (list . "controller") | nindent 14 }}
      {{- end }}
      tolerations:
        # Only the controller removes our cordon or taint, so neither may keep it off a node.
        - {key: akash-ext.io/hold, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        # By default a pod stays for 5 minutes. Kubernetes needs up to 55 s to find a node unreachable,
        # while a kubelet reports NotReady at once, often only for a few seconds.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 45}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
        {{- with .Values.controller.tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          {{- include "akash-ext.image" . | nindent 10 }}
          command: [akash-ext, run, --chart]
          env:
            # Not a flag, so that commands run with kubectl exec find it too.
            - {name: AKASH_EXT_CONFIG, value: /etc/akash-ext/config.toml}
            {{- with .Values.notify.secretName }}
            - name: AKASH_EXT_NOTIFY_URLS
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: urls}
            - name: AKASH_EXT_NOTIFY_URGENT_URLS
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: urgent_urls, optional: true}
            - name: AKASH_EXT_NOTIFY_HEARTBEAT_URL
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: heartbeat_url, optional: true}
            {{- end }}
          envFrom: {{- toYaml (.Values.controller.envFrom | default list) | nindent 12 }}
          ports:
            - {name: operator, containerPort: 8470}
            {{- if .Values.tenant.enabled }}
            - {name: tenant, containerPort: 8471}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: operator}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: operator}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: operator}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/akash-ext, readOnly: true}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/akash-ext-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ print .Release.Name (include "akash-ext.configSuffix" .) | quote }}}
        {{- if $tls }}
        - name: tls
          secret: {secretName: {{ quote .Values.tenant.tlsSecretName }}, defaultMode: 288}
        {{- end }}
