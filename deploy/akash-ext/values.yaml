image:
  # Required. No image is published: build deploy/Dockerfile and push it where your nodes can pull.
  repository: ""
  # Empty: the chart's appVersion. Give each build a tag of its own, as the README does.
  tag: ""
  # Use Always if you push one tag again and again. Pods then need the registry for every start.
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Becomes config.toml, table for table. The chart sets state.namespace and the listeners itself.
config:
  actions:
    # The controller's permissions follow this list. Also: restart-inventory, cordon, delete-dead-pods,
    # and reboot-node, which stops running pods: read docs/repair.md first.
    allow: [publish-event, refresh-inventory]

# Plugins in one file each, by file name, beside config.toml. Name each in a table of
# config.plugins, as in `heat: {file: heat.py}`. Or: --set-file 'pluginFiles.heat\.py=heat.py'
pluginFiles: {}

notify:
  # A Secret whose key `urls` holds apprise URLs, one a line. It may also have the keys
  # `urgent_urls` and `heartbeat_url`.
  secretName: ""

tenant:
  # Serve GET /lease/{dseq}/{gseq}/{oseq}/pods to tenants, on port 8471.
  enabled: false
  # A kubernetes.io/tls Secret. Without one, set config.http.tenant_proxy_ends_tls.
  tlsSecretName: ""
  service:
    type: ClusterIP
    nodePort: null
    annotations: {}

controller:
  # With 2, a standby on another node takes over within state.lease_seconds.
  replicas: 1
  # As a container's, such as [{secretRef: {name: my-secret}}]. A plugin's setting takes a
  # variable as {env: NAME}.
  envFrom: []
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {cpu: "1", memory: 1Gi}
  nodeSelector: {}
  # Cordons and our own taint are always tolerated.
  tolerations: []
  # Without a nodeAffinity here, the controller prefers an uncordoned node without GPUs.
  affinity: {}
  priorityClassName: ""
  podAnnotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8470"

agent:
  enabled: true
  # "nvidia" lets an agent without privilege probe the driver. Only with a nodeSelector for NVIDIA nodes.
  runtimeClassName: ""
  # Never select by akash.network* or nvidia.com/gpu.present: a cordoned node loses those labels.
  nodeSelector: {}
  tolerations:
    - operator: Exists
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {cpu: 500m, memory: 384Mi}

networkPolicy:
  enabled: true
  # Who, besides the provider's pod, may reach port 8470, which has no authentication.
  operatorFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

admissionPolicy:
  # Narrows the controller's and the agents' access further than RBAC can. From Kubernetes 1.30.
  enabled: true
