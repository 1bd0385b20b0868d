# Ansible's kubernetes.core. The registry has an agent's Node `db-01`.
- hosts: localhost
  gather_facts: false
  tasks:
    - kubernetes.core.k8s_info: {kind: Node, label_selectors: [rack=12]}
      register: found
    - ansible.builtin.assert: {that: "found.resources[0].metadata.name == 'db-01'"}
    - kubernetes.core.k8s:
        state: patched
        kind: Node
        name: db-01
        definition: {metadata: {labels: {from: ansible}}}
    - kubernetes.core.k8s_taint:
        name: db-01
        taints: [{key: from, value: ansible, effect: NoSchedule}]
    - kubernetes.core.k8s_drain: {name: db-01, state: drain}
    - kubernetes.core.k8s:
        definition:
          apiVersion: hostlet.dev/v1alpha1
          kind: NodeSet
          metadata: {name: all}
          spec: {selector: {}, template: {labels: {example.com/set: all}}}
