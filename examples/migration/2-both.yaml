apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.example.com
  annotations:
    lifecycle.crdlite/conversion: |
      - from: v1
        to: v2
        set:
          spec.image.repo: self.spec.image.split(':')[0]
          spec.image.tag: self.spec.image.split(':')[1]
      - from: v2
        to: v1
        set:
          spec.image: self.spec.image.repo + ':' + self.spec.image.tag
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
    - name: v1
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                image: {type: string}
                replicas: {type: integer}
