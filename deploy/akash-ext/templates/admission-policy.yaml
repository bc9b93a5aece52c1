{{- if and .Values.admissionPolicy.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $settings := include "akash-ext.settings" . | fromJson }}
{{- $name := include "akash-ext.globalName" . }}
# RBAC cannot say "only pods that have ended" or "only a pod that runs nothing". This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- include "akash-ext.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  variables:
    - name: request
      expression: request.operation + " " + request.resource.resource
  validations:
    - message: akash-ext may create only its refresh pod, which runs nothing
      expression: >-
        variables.request != "CREATE pods" || (
          object.metadata.name == "akash-ext-refresh"
          && object.spec.serviceAccountName == "default"
          && !has(object.spec.initContainers)
          && !has(object.spec.hostPID) && !has(object.spec.hostIPC) && !has(object.spec.hostNetwork)
          && object.spec.?volumes.orValue([]).all(v, has(v.projected))
          && object.spec.containers.all(c,
            c.image == {{ toJson $settings.refreshImage }}
            && !has(c.command) && !has(c.args) && !has(c.lifecycle)
            && !has(c.startupProbe) && !has(c.livenessProbe) && !has(c.readinessProbe)
            && !c.?securityContext.?privileged.orValue(false)))
    - message: akash-ext may not change what a pod runs
      expression: variables.request != "UPDATE pods" || object.spec == oldObject.spec
    - message: akash-ext may delete only ended pods, its refresh pod and the inventory operator's
      expression: >-
        variables.request != "DELETE pods"
        || oldObject.status.phase in ["Failed", "Succeeded"]
        || (request.namespace == {{ toJson .Release.Namespace }} && request.name == "akash-ext-refresh")
        || (request.namespace == {{ toJson $settings.providerNamespace }}
          && request.name.startsWith({{ print $settings.inventoryName "-" | toJson }}))
    - message: akash-ext may not relabel a node, or change any taint but its own NoSchedule one
      expression: >-
        variables.request != "UPDATE nodes" || (
          object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({})
          && object.spec.?taints.orValue([]).filter(t, t.key != "akash-ext.io/hold" || t.effect != "NoSchedule")
            == oldObject.spec.?taints.orValue([]).filter(t, t.key != "akash-ext.io/hold" || t.effect != "NoSchedule"))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels: {{- include "akash-ext.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- if .Values.agent.enabled }}
{{- $agents := print $name ".agents" }}
---
# The API server adds the node's name to the token of each pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $agents }}
  labels: {{- include "akash-ext.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-agent"
  validations:
    - message: an akash-ext agent may write only the report of its own node
      expression: >-
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
          .exists(node, object.metadata.name == "agent-" + node)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $agents }}
  labels: {{- include "akash-ext.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $agents }}
  validationActions: [Deny]
{{- end }}
{{- end }}
