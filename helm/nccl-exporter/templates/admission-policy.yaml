{{- /* RBAC can only grant every node. The pod's token names its node, and this holds it to that. */}}
{{- if include "nccl-exporter.writesToApi" . }}
{{- $name := include "nccl-exporter.globalName" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nccl-exporter.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
  matchConditions:
    - name: the-exporter
      expression: >-
        request.userInfo.username ==
        'system:serviceaccount:{{ .Release.Namespace }}:{{ include "nccl-exporter.serviceAccount" . }}'
  variables:
    - name: own
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - name: isEvent
      expression: request.resource.resource == 'events'
    - name: after
      expression: dyn(object)
    - name: before
      expression: dyn(oldObject)
    - name: conditions
      expression: {{ .Values.nodeCondition.enabled | ternary "['NCCLDegraded']" "[]" | quote }}
    - name: labels
      expression: {{ empty .Values.nodeLabel.enabled | ternary "[]" "['nccl-exporter/status']" | quote }}
  validations:
    - message: nccl-exporter may report only on the node that its pod runs on
      expression: >-
        variables.isEvent
        ? variables.after.involvedObject.kind == 'Node'
          && variables.after.involvedObject.name in variables.own
        : variables.after.metadata.name in variables.own
    {{- /* A status patch can change labels too, and through them what is scheduled. */}}
    - message: nccl-exporter may change nothing on a node but its own condition and label
      expression: >-
        variables.isEvent || (
          [[variables.after, variables.before], [variables.before, variables.after]].all(pair,
            pair[0].metadata.all(key, key in ['managedFields', 'labels']
              || (key in pair[1].metadata && pair[0].metadata[key] == pair[1].metadata[key]))
            && pair[0].metadata.?labels.orValue({}).all(key, key in variables.labels
              || pair[0].metadata.?labels[?key] == pair[1].metadata.?labels[?key])
            && pair[0].status.all(key, key == 'conditions'
              || (key in pair[1].status && pair[0].status[key] == pair[1].status[key])))
          && variables.after.status.?conditions.orValue([]).filter(c, !(c.type in variables.conditions))
            == variables.before.status.?conditions.orValue([]).filter(c, !(c.type in variables.conditions)))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "nccl-exporter.labels" . | nindent 4 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
