# Valid documents for the fuzz tests to mutate. None may name a host: no hook, no client configuration.
pod:
  apiVersion: v1
  kind: Pod
  metadata: {name: a, labels: {a: b}, finalizers: [a.io/one, a.io/two]}
  spec:
    containers:
    - name: one
      image: x
      args: [a, b]
      env: [{name: A, value: "1"}, {name: B}]
      ports: [{containerPort: 80, protocol: TCP}]
      resources: {limits: {cpu: 500m}}
    - {name: two, image: x}
    volumes: [{name: v, emptyDir: {}}]
strategicPatch:
  metadata:
    labels: {$patch: replace, c: d}
    $deleteFromPrimitiveList/finalizers: [a.io/one]
    $setElementOrder/finalizers: [a.io/three, a.io/two]
    finalizers: [a.io/three]
  spec:
    $setElementOrder/containers: [{name: three}, {name: one}]
    containers:
    - {name: three, image: z}
    - {name: one, args: null, env: [{name: A, $patch: delete}], ports: [{$patch: replace}, {containerPort: 1}]}
    volumes: [{name: v, $retainKeys: [name, secret], secret: {}}]
jsonPatch:
- {op: test, path: /spec/containers/0/name, value: one}
- {op: add, path: /spec/containers/-, value: {name: a~1b}}
- {op: copy, from: /spec/containers/-1, path: /metadata/labels/a~0b~1c}
- {op: move, from: /spec/volumes/0, path: /spec/containers/1}
- {op: replace, path: /metadata/name, value: b}
- {op: remove, path: /spec/containers/0/args/1}
definition:
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: widgets.example.com}
  status: {storedVersions: [v1]}
  spec:
    group: example.com
    scope: Namespaced
    names: {kind: Widget, plural: widgets, shortNames: [w]}
    versions:
    - name: v1
      served: true
      storage: true
      selectableFields: [{jsonPath: .spec.mode}]
      additionalPrinterColumns: [{name: Port, type: integer, jsonPath: '.spec.ports[0].port'}]
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [size]
              oneOf: [{required: [size]}, {not: {required: [mode]}}]
              x-kubernetes-validations:
              - {rule: self.size >= oldSelf.size, fieldPath: ".env['a']", messageExpression: "'%d'.format([1])"}
              properties:
                size: {type: integer, format: int32, minimum: 0.5, maximum: 9, exclusiveMaximum: true, multipleOf: 3}
                mode: {type: string, enum: [fast, slow], default: fast, pattern: '^\w+$', maxLength: 9}
                since: {type: string, format: date-time, nullable: true}
                share: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
                env: {type: object, maxProperties: 3, additionalProperties: {type: string}}
                tags: {type: array, minItems: 1, x-kubernetes-list-type: set, items: {type: string}}
                inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port]
                  items: {type: object, required: [port], properties: {port: {type: integer}}}
widget:
  apiVersion: example.com/v1
  kind: Widget
  metadata: {name: one, labels: {a: b}}
  spec:
    size: 3
    since: '2020-01-02T03:04:05Z'
    share: 5%
    env: {a: b}
    tags: [a, b]
    inner: {apiVersion: v1, kind: A, metadata: {name: a}}
    ports: [{port: 1}, {port: 2}]
