# The operator's type, and a service account that may do only what the operator needs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: websites.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Website, plural: websites}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string}
                replicas: {type: integer, minimum: 0, default: 1}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: website-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: website-operator}
rules:
  - {apiGroups: [example.com], resources: [websites], verbs: [list, watch]}
  - {apiGroups: [example.com], resources: [websites/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: website-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: website-operator}
subjects:
  - {kind: ServiceAccount, name: website-operator}
