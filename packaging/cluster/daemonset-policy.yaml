# Keeps every DaemonSet off hostlet's Nodes, by adding a node affinity whenever one is written.
# A DaemonSet that mentions hostlet.dev/host itself is left as it is.
apiVersion: admissionregistration.k8s.io/VERSION
kind: MutatingAdmissionPolicy
metadata:
  name: hostlet-daemonsets
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets]}
  matchConditions:
    - name: does-not-select-hostlets
      expression: "!('hostlet.dev/host' in object.spec.template.spec.?nodeSelector.orValue({}))"
  # A fault in this policy must never block a rollout.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  variables:
    - name: pod
      expression: object.spec.template.spec
    - name: terms
      expression: >-
        variables.pod.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution
        .?nodeSelectorTerms.orValue([])
    - name: notAHostlet
      expression: "{'key': 'hostlet.dev/host', 'operator': 'DoesNotExist'}"
    - name: affinityPath
      expression: "'/spec/template/spec/affinity'"
    - name: requiredPath
      expression: variables.affinityPath + '/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution'
  mutations:
    # With no required terms, add one, and whatever is missing above it.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.terms) > 0 ? [] :
          (variables.pod.?affinity.hasValue() ? [] :
            [JSONPatch{op: 'add', path: variables.affinityPath, value: {}}]) +
          (variables.pod.?affinity.?nodeAffinity.hasValue() ? [] :
            [JSONPatch{op: 'add', path: variables.affinityPath + '/nodeAffinity', value: {}}]) +
          [JSONPatch{op: 'add', path: variables.requiredPath,
            value: {'nodeSelectorTerms': [{'matchExpressions': [variables.notAHostlet]}]}}]
    # Terms are alternatives, so each must exclude hostlets. An empty term matches no Node as it is.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.terms.transformList(index, term,
            size(term.?matchExpressions.orValue([])) + size(term.?matchFields.orValue([])) > 0 &&
              !term.?matchExpressions.orValue([]).exists(rule, rule.key == 'hostlet.dev/host'),
            has(term.matchExpressions)
              ? JSONPatch{op: 'add', value: variables.notAHostlet,
                  path: variables.requiredPath + '/nodeSelectorTerms/' + string(index) + '/matchExpressions/-'}
              : JSONPatch{op: 'add', value: [variables.notAHostlet],
                  path: variables.requiredPath + '/nodeSelectorTerms/' + string(index) + '/matchExpressions'})
---
apiVersion: admissionregistration.k8s.io/VERSION
kind: MutatingAdmissionPolicyBinding
metadata:
  name: hostlet-daemonsets
spec:
  policyName: hostlet-daemonsets
