# All that the init container needs. It runs as the operator's service account, to which the
# akash-inventory-operator chart already grants these permissions: apply this if yours does not.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: akash-ext-wait-gpus
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: akash-ext-wait-gpus
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: akash-ext-wait-gpus
subjects:
  - kind: ServiceAccount
    name: operator-inventory
    namespace: akash-services
