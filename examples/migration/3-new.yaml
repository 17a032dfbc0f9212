apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: App, plural: apps}
  versions:
    - name: v2
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                image:
                  type: object
                  properties:
                    repo: {type: string}
                    tag: {type: string}
                    pullPolicy: {type: string, enum: [Always, IfNotPresent]}
                replicas: {type: integer}
