# What damage.py builds built-in objects from.

# Valid values of a type, for where a damaged field lacks its parents.
types:
  AWSElasticBlockStoreVolumeSource: [{volumeID: v}]
  AllocatedDeviceStatus: [{driver: example.com, pool: main, device: card-0}]
  AppArmorProfile: &profiles [{type: RuntimeDefault}, {type: Localhost, localhostProfile: p}]
  AuditAnnotation: [{key: note, valueExpression: "'a'"}]
  AzureDiskVolumeSource: [{diskName: d, diskURI: "https://a.example/d.vhd"}, {diskName: d, diskURI: /subscriptions/d, kind: Managed}]
  AzureFilePersistentVolumeSource: &azure [{secretName: s, shareName: s}]
  AzureFileVolumeSource: *azure
  CELDeviceSelector: [{expression: "device.driver == 'a'"}]
  CSINodeDriver: [{name: other.example.com, nodeID: id}]
  CSIPersistentVolumeSource: [{driver: example.com, volumeHandle: h}]
  CSIVolumeSource: [{driver: example.com}]
  CephFSPersistentVolumeSource: &ceph [{monitors: [m]}]
  CephFSVolumeSource: *ceph
  CertificateSigningRequestCondition: [{type: Failed, status: "True"}, {type: Denied, status: "True"}, {type: Approved, status: "True"}]
  CinderPersistentVolumeSource: [{volumeID: v}]
  CinderVolumeSource: [{volumeID: v}]
  Condition: [{type: Ready, status: "True", reason: Fine, lastTransitionTime: "2020-01-02T03:04:05Z"}]
  ConfigMapEnvSource: &named [{name: a}]
  ConfigMapKeySelector: &keyed [{name: a, key: k}]
  ConfigMapNodeConfigSource: [{name: a, namespace: a, kubeletConfigKey: k}, {name: a, namespace: a, kubeletConfigKey: k, uid: u, resourceVersion: "1"}]
  ConfigMapProjection: *named
  ConfigMapVolumeSource: *named
  Container: &containers [{name: extra, image: "a:1"}, {name: extra, image: a, restartPolicy: Always}]
  ContainerPort: [{containerPort: 81}, {containerPort: 81, hostPort: 81, name: web}]
  ContainerResizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}, {resourceName: memory, restartPolicy: RestartContainer}]
  ContainerResourceMetricSource: [{name: cpu, container: a, target: &utilization {type: Utilization, averageUtilization: 50}}]
  ContainerStatus: [{name: app}]
  DeviceAllocationConfiguration: [{source: FromClass, opaque: &opaque {driver: example.com, parameters: {a: 1}}}]
  DeviceAttribute: [{int: 1}, {bool: true}, {string: a}, {version: 1.2.3}]
  DeviceClaimConfiguration: [{opaque: *opaque}]
  DeviceClassConfiguration: [{opaque: *opaque}]
  DeviceConstraint: [{matchAttribute: example.com/a}]
  DeviceRequest: [{name: extra, exactly: {deviceClassName: c}}, {name: extra, firstAvailable: [{name: a, deviceClassName: c}]}]
  DeviceRequestAllocationResult: [{request: card, driver: example.com, pool: main, device: card-1}]
  DeviceSelector: [{cel: {expression: "true"}}]
  DeviceSubRequest: [{name: b, deviceClassName: c}]
  Device: [{name: extra}]
  DownwardAPIVolumeFile: [{path: p, fieldRef: {fieldPath: metadata.name}}, {path: p, resourceFieldRef: {containerName: app, resource: limits.cpu}}]
  Endpoint: [{addresses: [10.1.1.2]}]
  EndpointAddress: [{ip: 10.1.1.2}]
  EndpointPort: [{name: extra, port: 81}]
  EndpointSubset: [{addresses: [{ip: 10.1.1.3}]}]
  EnvFromSource: [{configMapRef: {name: a}}, {secretRef: {name: a}}]
  EnvVar: [{name: A}]
  EphemeralContainer: *containers
  EphemeralVolumeSource: [{volumeClaimTemplate: {spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}]
  EventSeries: [{count: 2, lastObservedTime: "2020-01-02T03:04:05.000000Z"}]
  ExactDeviceRequest: [{deviceClassName: c}]
  ExecAction: [{command: [a]}]
  ExpressionWarning: [{fieldRef: spec.a, warning: w}]
  ExternalMetricSource: &external [{metric: {name: m}, target: {type: AverageValue, averageValue: "1"}}]
  FCVolumeSource: [{targetWWNs: [a], lun: 1}, {wwids: [a]}]
  FlexPersistentVolumeSource: [{driver: d}]
  FlexVolumeSource: [{driver: d}]
  FlockerVolumeSource: [{datasetName: d}, {datasetUUID: d}]
  FlowDistinguisherMethod: [{type: ByUser}]
  FlowSchemaCondition: [{type: A}]
  ForNode: *named
  ForZone: *named
  GCEPersistentDiskVolumeSource: [{pdName: d}]
  GRPCAction: &port [{port: 80}]
  GitRepoVolumeSource: [{repository: r}]
  GlusterfsPersistentVolumeSource: [{endpoints: e, path: p}]
  GlusterfsVolumeSource: [{endpoints: e, path: p}]
  GroupSubject: *named
  HPAScalingPolicy: [{type: Pods, value: 1, periodSeconds: 10}]
  HTTPGetAction: *port
  HTTPHeader: [{name: A, value: a}]
  HTTPIngressPath: [{path: /a, pathType: Prefix, backend: &backend {service: {name: a, port: {number: 80}}}}]
  HTTPIngressRuleValue: [{paths: [{pathType: ImplementationSpecific, backend: *backend}]}]
  HostAlias: [{ip: 10.1.1.1, hostnames: [a]}]
  HostIP: &addresses [{ip: 10.1.1.1}, {ip: "fd00::1"}]
  HostPathVolumeSource: [{path: /a}]
  IPBlock: [{cidr: 10.1.0.0/16}]
  ISCSIPersistentVolumeSource: &iscsi [{targetPortal: p, iqn: "iqn.2001-04.com.example:disk", lun: 0}]
  ISCSIVolumeSource: *iscsi
  IngressBackend: [*backend, {resource: {apiGroup: example.com, kind: A, name: a}}]
  IngressClassParametersReference: [{kind: A, name: a}, {kind: A, name: a, scope: Namespace, namespace: a}]
  IngressLoadBalancerIngress: &balancers [{ip: 10.1.1.1}, {hostname: a.example.com}]
  IngressServiceBackend: [{name: a, port: {name: web}}]
  IngressTLS: [{hosts: [a.example.com], secretName: a}]
  JobCondition:
    - {type: Complete, status: "True"}
    - {type: Failed, status: "True"}
    - {type: FailureTarget, status: "True"}
    - {type: SuccessCriteriaMet, status: "True"}
    - {type: Suspended, status: "True"}
  KeyToPath: [{key: k, path: p}]
  LabelSelector: [{matchLabels: {a: b}}]
  LabelSelectorRequirement: &requirements [{key: a, operator: In, values: [b]}, {key: a, operator: Exists}]
  LifecycleHandler: [{exec: {command: [a]}}, {httpGet: {port: 80}}, {tcpSocket: {port: 80}}, {sleep: {seconds: 1}}]
  LimitRangeItem: [{type: Pod, max: {cpu: "2"}}, {type: PersistentVolumeClaim, min: {storage: 1Gi}}]
  LoadBalancerIngress: *balancers
  LocalObjectReference: *named
  LocalVolumeSource: [{path: /a}]
  MatchCondition: [{name: extra, expression: "true"}]
  MetricSpec:
    - {type: Resource, resource: {name: cpu, target: *utilization}}
    - {type: ContainerResource, containerResource: {name: cpu, container: a, target: *utilization}}
    - {type: Pods, pods: {metric: {name: m}, target: {type: AverageValue, averageValue: "1"}}}
    - {type: External, external: {metric: {name: m}, target: {type: Value, value: "1"}}}
    - {type: Object, object: &object {describedObject: {apiVersion: v1, kind: A, name: a}, metric: {name: m}, target: {type: Value, value: "1"}}}
  MutatingWebhook: &hooks [{name: b.example.com, clientConfig: {service: {name: a, namespace: a}}, sideEffects: None, admissionReviewVersions: [v1]}]
  NFSVolumeSource: [{server: s, path: /a}]
  NamedRuleWithOperations: &rules [&rule {operations: [CREATE], apiGroups: [unserved.example.com], apiVersions: [v1], resources: [things]}]
  NetworkPolicyPeer: [{podSelector: {}}, {namespaceSelector: {}}, {ipBlock: {cidr: 10.1.0.0/16}}]
  NetworkPolicyPort: [{port: 80}, {port: 80, endPort: 90}]
  NodeAddress: [{type: InternalIP, address: 10.1.1.1}]
  NodeSelector: [&nodes {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Exists}]}]}]
  NodeSelectorRequirement: [{key: metadata.name, operator: In, values: [b]}, {key: a, operator: Exists}, {key: a, operator: Gt, values: ["1"]}]
  NonResourcePolicyRule: [{verbs: [get], nonResourceURLs: [/unserved]}]
  ObjectFieldSelector: [{fieldPath: metadata.name}]
  ObjectMetricSource: [*object]
  OpaqueDeviceConfiguration: [*opaque]
  ParamKind: [{apiVersion: v1, kind: ConfigMap}]
  ParamRef: [{name: a, parameterNotFoundAction: Deny}, {selector: {}, parameterNotFoundAction: Allow}]
  PersistentVolumeClaim: [{metadata: {name: extra}, spec: *claim}]
  PersistentVolumeClaimSpec: [*claim]
  PersistentVolumeClaimTemplate: [{spec: *claim}]
  PersistentVolumeClaimVolumeSource: [{claimName: c}]
  PersistentVolumeSpec: [{accessModes: [ReadWriteOnce], csi: {driver: example.com, volumeHandle: h}}]
  PhotonPersistentDiskVolumeSource: [{pdID: d}]
  PodAffinityTerm: [&term {topologyKey: zone, labelSelector: {matchLabels: {c: d}}}, {topologyKey: zone}]
  PodCondition: [{type: Ready, status: "True"}]
  PodDNSConfigOption: *named
  PodFailurePolicyOnExitCodesRequirement: [&codes {operator: In, values: [1, 3]}]
  PodFailurePolicyOnPodConditionsPattern: [{type: DisruptionTarget}]
  PodFailurePolicyRule: [{action: Ignore, onExitCodes: *codes}, {action: FailJob, onPodConditions: [{type: A}]}]
  PodIP: *addresses
  PodOS: [{name: linux}, {name: windows}]
  PodReadinessGate: [{conditionType: example.com/a}]
  PodResourceClaim: [{name: extra, resourceClaimName: c}, {name: extra, resourceClaimTemplateName: c}]
  PodResourceClaimStatus: [{name: card, resourceClaimName: c}]
  PodSchedulingGate: *named
  PodsMetricSource: *external
  PolicyRule: [{verbs: [get], apiGroups: [""], resources: [pods]}, {verbs: [get], nonResourceURLs: [/a]}]
  PolicyRulesWithSubjects: [{subjects: [{kind: Group, group: {name: nobody}}], nonResourceRules: [{verbs: [get], nonResourceURLs: [/unserved]}]}]
  PortworxVolumeSource: [{volumeID: v}]
  PreferredSchedulingTerm: [{weight: 1}]
  PriorityLevelConfigurationCondition: [{type: A}]
  Probe: [{exec: {command: [a]}}, {httpGet: {port: 80}}, {tcpSocket: {port: 80}}, {grpc: {port: 80}}]
  QuobyteVolumeSource: [{registry: "a:1", volume: v}]
  RBDPersistentVolumeSource: &rbd [{monitors: [m], image: i}]
  RBDVolumeSource: *rbd
  ResourceClaim: [{name: card}]
  ResourceClaimConsumerReference: [{resource: pods, name: b, uid: b}]
  ResourceFieldSelector: [{containerName: app, resource: limits.cpu}, {containerName: app, resource: requests.memory}]
  ResourceMetricSource: [{name: cpu, target: *utilization}]
  ResourcePolicyRule: [&flow {verbs: [get], apiGroups: [unserved.example.com], resources: [things], namespaces: [a]}]
  RuleWithOperations: *rules
  ScaleIOPersistentVolumeSource: &scaleio [{gateway: g, system: s, volumeName: v}]
  ScaleIOVolumeSource: *scaleio
  ScopedResourceSelectorRequirement: [{scopeName: PriorityClass, operator: In, values: [a]}, {scopeName: Terminating, operator: Exists}]
  SeccompProfile: *profiles
  SecretEnvSource: *named
  SecretKeySelector: *keyed
  SecretProjection: *named
  SecretReference: [{name: a, namespace: a}]
  SecretVolumeSource: [{secretName: s}]
  ServiceAccountSubject: [{name: a, namespace: a}]
  ServiceAccountTokenProjection: [{path: t}]
  ServicePort: [{name: extra, port: 81}]
  ServiceReference: [{name: a, namespace: a}]
  SleepAction: [{seconds: 1}]
  StorageOSPersistentVolumeSource: [{volumeName: v}]
  StorageOSVolumeSource: [{volumeName: v}]
  Subject:
    - {kind: User, name: a}
    - {kind: ServiceAccount, name: a, namespace: a}
    - {kind: User, user: {name: nobody}}
    - {kind: Group, group: {name: nobody}}
    - {kind: ServiceAccount, serviceAccount: {name: a, namespace: a}}
  SuccessPolicyRule: [{succeededIndexes: "0-1"}, {succeededCount: 1}]
  Sysctl: [{name: kernel.msgmax, value: "1"}]
  TCPSocketAction: *port
  Taint: [{key: a, effect: NoSchedule}]
  TokenRequest: [{audience: a}]
  Toleration: [{key: a, value: b}, {operator: Exists}, {key: a, effect: NoExecute, tolerationSeconds: 1}]
  TopologySelectorLabelRequirement: [{key: b, values: [b]}]
  TopologySelectorTerm: [{matchLabelExpressions: [{key: a, values: [b]}]}]
  TopologySpreadConstraint: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {c: d}}}]
  TypedLocalObjectReference: &sources [{kind: PersistentVolumeClaim, name: a}, {apiGroup: example.com, kind: A, name: a}]
  TypedObjectReference: *sources
  UserSubject: *named
  ValidatingWebhook: *hooks
  Validation: [{expression: "true"}]
  Variable: [{name: extra, expression: "1"}]
  Volume: [{name: extra}]
  VolumeDevice: [{name: disk, devicePath: /dev/a}]
  VolumeMount: [{name: data, mountPath: /extra}]
  VolumeNodeAffinity: [{required: *nodes}]
  VsphereVirtualDiskVolumeSource: [{volumePath: p}]
  WeightedPodAffinityTerm: [{weight: 1, podAffinityTerm: *term}]

# Values that mean something in the fields of a name, or of `Type.name`. For a map, they are its keys.
words:
  accessModes: [ReadWriteOnce, ReadOnlyMany, ReadWriteMany, ReadWriteOncePod]
  add: [SYS_ADMIN, CAP_SYS_ADMIN]
  addresses: &ips [10.1.1.1, 10.1.1.9, "fd00::1", "FD00::0:1", 127.0.0.1, 0.0.0.0, 169.254.1.1, 224.0.0.1, 010.1.1.1, "::ffff:10.1.1.1", a.example.com]
  admissionReviewVersions: [v1, v1beta1, v2]
  allocatable: &resources [cpu, memory, storage, ephemeral-storage, pods, hugepages-2Mi, hugepages-x, example.com/card, kubernetes.io/a, requests.cpu, requests.example.com/card]
  allocatedResources: *resources
  allocatedResourceStatuses: *resources
  allocationMode: [All, ExactCount]
  annotations:
    - example.com/note
    - controller.kubernetes.io/pod-deletion-cost
    - kubernetes.io/config.mirror
    - container.apparmor.security.beta.kubernetes.io/app
    - seccomp.security.alpha.kubernetes.io/pod
    - kubernetes.io/ingress.class
    - service.beta.kubernetes.io/load-balancer-source-ranges
  apiGroup: [example.com, rbac.authorization.k8s.io]
  apiVersion: [v1, apps/v1, a/b/c, /v1, a/]
  attributes: [model, example.com/model, a-b, a/b/c]
  capacity: *resources
  certificate:
    - &certificate LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJjakNDQVJlZ0F3SUJBZ0lVV1hiYmJXTHI2N1BERFhKS21uemVqYlBWQURFd0NnWUlLb1pJemowRUF3SXcKRGpFTU1Bb0dBMVVFQXd3RGQyVmlNQjRYRFRJMk1USXlOakV5TWpBd01Gb1hEVEkzTURFeU5URXlNakF3TUZvdwpEakVNTUFvR0ExVUVBd3dEZDJWaU1Ga3dFd1lIS29aSXpqMENBUVlJS29aSXpqMERBUWNEUWdBRVlydWgxYlZFCnpsdlo2SEZtTUtyNzRmR081eXpwS1M5WHE5dVkwZCtpZ1BtUlNjWkdudHF1YmRpWkFLRW90U01ZRHo3ZUQ4ZEgKdGlJTnRzZE9obGdSQ0tOVE1GRXdIUVlEVlIwT0JCWUVGSmdzQWJvN2JuckFuMmthYkpsOExvTEd4eHdDTUI4RwpBMVVkSXdRWU1CYUFGSmdzQWJvN2JuckFuMmthYkpsOExvTEd4eHdDTUE4R0ExVWRFd0VCL3dRRk1BTUJBZjh3CkNnWUlLb1pJemowRUF3SURTUUF3UmdJaEFPRG5SeVh5U0h2eGNFeVRhUW9Ma0NES3V4VXF0WUtkdkQzcFpBR0wKR1J5MEFpRUErL1liSmp5Wkd1SmZ0STFuN3dPSkFjeWFubEhHSmZ1eEV3aFgyQUIweGw0PQotLS0tLUVORCBDRVJUSUZJQ0FURS0tLS0tCg==
    - &signing LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlISU1IQUNBUUF3RGpFTU1Bb0dBMVVFQXd3RGQyVmlNRmt3RXdZSEtvWkl6ajBDQVFZSUtvWkl6ajBEQVFjRApRZ0FFdURkWFhGQUlYMERqalgxWkRJK1ZMdWhGVWFvQzgxS1BmcVgrZzZGVmc1WTNHcUNQbXl6RnB0cDIwN0dCCjN5SHNzNGZ5aXNtZVF5QkpaeXNaTDlZcE9xQUFNQW9HQ0NxR1NNNDlCQU1DQTBnQU1FVUNJRWxDenBSUjVLQ2oKUSsrVkFmWVR2MG5IS3FQMkdrLzZMWjZaVW5FTDhITHFBaUVBbUo2cHBwVXdqcTZ6Nis1UGVlempOSDBZc2JVbgpSb1ZmdTBuRk9GSDBEems9Ci0tLS0tRU5EIENFUlRJRklDQVRFIFJFUVVFU1QtLS0tLQo=
  cidr: &cidrs [10.1.0.0/16, 10.1.1.0/24, 10.2.0.0/24, 10.1.1.1/24, "fd00::/64", "FD00::/64", 010.1.0.0/16, 10.1.0.0/33]
  cidrs: *cidrs
  clusterIP: &cluster [None, 10.0.0.7, 10.9.0.1, "fd00::1"]
  clusterIPs: *cluster
  completedIndexes: &indexes ["0", "0-1", "0,2", "1,0", "2-1", "9", "0-1-2"]
  containerName: [app]
  controller: [example.com/other]
  data: [key, tls.crt, .dockerconfigjson, ".", "..a"]
  default: *resources
  defaultRequest: *resources
  deprecatedTopology: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  except: *cidrs
  expression: &expressions ["true", "1", "1 +", "object.a == 1", "params.a == 1", "variables.size == 1", "device.driver == 'a'", "device.attributes['a'].b", "'a'", "null"]
  externalIPs: *ips
  externalName: [a.example.com., "."]
  failedIndexes: *indexes
  fieldPath: [metadata.name, metadata.labels, "metadata.labels['a']", "metadata.annotations['A b']", "spec.nodeName['a']", spec.nodeName, status.podIPs, spec.host, status.phase]
  finalizers: [example.com/a]
  fsGroupPolicy: [File, None]
  hard: *resources
  host: &hosts [a.example.com, "*.example.com", "a.*.com", 10.1.1.1]
  hostIP: *ips
  hostname: *hosts
  hosts: *hosts
  image: [a, "a:latest", "host:5/a", "A:latest", "a@sha256:0"]
  initiatorName: &iqns ["iqn.2001-04.com.example:a", iqn.a, eui.0123456789abcdef, naa.1]
  ip: *ips
  ipFamilies: [IPv4, IPv6]
  ipMode: [VIP, Proxy]
  ips: *cidrs
  iqn: *iqns
  kind: [User, Group, ServiceAccount, Role, ClusterRole, PersistentVolumeClaim, ReplicationController]
  labels: [a, c, job-name]
  limits: *resources
  loadBalancerSourceRanges: *cidrs
  managedBy: [example.com/other, kubernetes.io/job-controller]
  matchAttribute: [example.com/a, a, example.com/a-b]
  matchLabelKeys: [a, c]
  matchLabels: [a, c]
  max: *resources
  maxLimitRequestRatio: *resources
  messageExpression: *expressions
  min: *resources
  mismatchLabelKeys: [a, c]
  mountPath: [/data, /dev/a]
  name: [app, data, disk, card]
  nameservers: *ips
  nodePort: &nodeports [30007, 80]
  healthCheckNodePort: *nodeports
  nonResourceURLs: [/a/*, /a*, "/a b", /a//b]
  operations: [CREATE, DELETE]
  options: [kubernetes.io/a, a.k8s.io/a]
  parameterNotFoundAction: [Allow, Deny]
  path: [a/../b, /a/../b, ..a, /a//b, /a/., /a%2fb, /a/, p]
  podCIDR: *cidrs
  podCIDRs: *cidrs
  podFixed: *resources
  podIP: *ips
  recursiveReadOnly: [Disabled, IfPossible, Enabled]
  reinvocationPolicy: [Never, IfNeeded]
  request: [card, card/a, a/b/c]
  requests: *resources
  resourceName: [cpu, memory]
  resources: ["*/*", "things/*", "*/status", things/status]
  restartPolicy: [Always, Never, OnFailure, NotRequired, RestartContainer]
  runAsUserName: ['a\b', 'a\b\c', '.', 'a:b', '\b', 'a\']
  schedule: ["@hourly", "@every 1h", "@often", "* * * * *", "61 * * * *", "* * *", "TZ=UTC * * * * *"]
  scope: [Cluster, Namespaced, Namespace]
  scopes: [Terminating, NotTerminating, BestEffort, NotBestEffort, PriorityClass, CrossNamespacePodAffinity, VolumeAttributesClass]
  seLinuxChangePolicy: [Recursive, MountOption]
  searches: [a.example.com., ".", _a.example.com]
  selectPolicy: [Max, Min, Disabled]
  signerName: [example.com/a, example.com/a.b, com/a, example.com/A, kubernetes.io/legacy-unknown, a/b/c]
  source: [FromClass, FromClaim]
  status: ["True", "False", Unknown]
  strategy: [OldestEmulationVersion, example.com/a]
  succeededIndexes: *indexes
  timeZone: [UTC, Europe/Paris, Local, Mars/Base]
  trafficDistribution: [PreferClose, PreferSameZone, PreferSameNode]
  url: ["https://127.0.0.1:1/a", "http://127.0.0.1:1", "https://u@127.0.0.1:1/?a#b"]
  usages: [client auth, digital signature]
  used: *resources
  validationActions: [Deny, Warn, Audit]
  valueExpression: *expressions
  verbs: [get, list]
  version: [v1, 1.2.3, "1.2"]
  volumeLifecycleModes: [Persistent, Ephemeral]
  whenDeleted: [Retain, Delete]
  whenScaled: [Retain, Delete]
  CertificateSigningRequestCondition.type: [Approved, Denied, Failed]
  CertificateSigningRequestSpec.request: [*certificate]
  DeviceClaimConfiguration.requests: [card, card/a]
  DeviceConstraint.requests: [card, card/a]
  Event.type: [Normal, Warning]
  HPAScalingPolicy.type: [Pods, Percent]
  LimitRangeItem.type: [Pod, Container, PersistentVolumeClaim]
  LimitResponse.type: [Queue, Reject]
  MetricSpec.type: [Resource, Pods, Object, External, ContainerResource]
  MetricTarget.type: [Utilization, Value, AverageValue]
  NetworkPolicySpec.policyTypes: [Ingress, Egress]
  PodOS.name: [linux, windows]
  PriorityLevelConfigurationSpec.type: [Limited, Exempt]
  ResourceFieldSelector.resource: [limits.memory, requests.ephemeral-storage, limits.hugepages-2Mi]
  Secret.type: [kubernetes.io/tls, kubernetes.io/basic-auth, kubernetes.io/ssh-auth, kubernetes.io/dockercfg, kubernetes.io/service-account-token]
  Sysctl.name: [net.core.somaxconn, kernel/shmmax]
  Validation.reason: [Forbidden, Invalid, Unauthorized]

# Values that mean something under a key of a map.
entries:
  a: [b]
  controller.kubernetes.io/pod-deletion-cost: ["1", "-1", "+1", "01"]
  container.apparmor.security.beta.kubernetes.io/app: [runtime/default, unconfined, localhost/p]
  seccomp.security.alpha.kubernetes.io/pod: [runtime/default, unconfined, localhost/p, localhost//p]
  service.beta.kubernetes.io/load-balancer-source-ranges: [10.1.0.0/16]

# Valid objects. The status is written after the create.
objects:
  - apiVersion: v1
    kind: Pod
    metadata: {labels: {a: b}}
    spec: &pod
      containers: [{name: app, image: "a:1", volumeMounts: [{name: data, mountPath: /data}]}]
      volumes: [{name: data, emptyDir: {}}, {name: disk, persistentVolumeClaim: {claimName: c}}]
  - apiVersion: v1
    kind: Pod
    spec:
      containers: [{name: app, image: "a:1", ports: [{containerPort: 80}], resources: {limits: {cpu: "1", memory: 1Gi}}}]
      volumes: [{name: data, emptyDir: {}}]
      resourceClaims: [{name: card, resourceClaimTemplateName: c}]
      restartPolicy: Never
      nodeName: one
      activeDeadlineSeconds: 100
    status: {phase: Running, podIP: 10.1.1.1, hostIP: 10.1.1.1, containerStatuses: [{name: app, state: {terminated: {exitCode: 1}}}]}
  - apiVersion: v1
    kind: Pod
    spec:
      containers: [{name: app, image: a}]
      schedulingGates: [{name: a}]
      nodeSelector: {a: b}
      affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: *nodes}}
      os: {name: linux}
      hostUsers: false
  - {apiVersion: v1, kind: Pod, spec: {containers: [{name: app, image: a}], os: {name: windows}, hostNetwork: true}}
  - {apiVersion: v1, kind: PodTemplate, template: &template {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: a}]}}}
  - {apiVersion: v1, kind: ReplicationController, spec: {template: *template}, status: &counts {replicas: 3, readyReplicas: 2}}
  - {apiVersion: apps/v1, kind: ReplicaSet, spec: &keeper {selector: {matchLabels: {a: b}}, template: *template}, status: *counts}
  - {apiVersion: apps/v1, kind: Deployment, spec: *keeper, status: {replicas: 3, collisionCount: 2}}
  - {apiVersion: apps/v1, kind: Deployment, spec: {<<: *keeper, strategy: {rollingUpdate: {maxSurge: 0}}}}
  - {apiVersion: apps/v1, kind: DaemonSet, spec: *keeper, status: {collisionCount: 2}}
  - {apiVersion: apps/v1, kind: StatefulSet, spec: *keeper, status: {replicas: 3, collisionCount: 2}}
  - {apiVersion: apps/v1, kind: StatefulSet, spec: {<<: *keeper, serviceName: a, volumeClaimTemplates: [{metadata: {name: data}, spec: *claim}]}}
  - {apiVersion: apps/v1, kind: ControllerRevision, data: {}, revision: 1}
  - apiVersion: batch/v1
    kind: Job
    spec: &job {template: {spec: {restartPolicy: Never, containers: [{name: app, image: a}]}}}
    status: {startTime: "2020-01-02T03:04:05Z", active: 1, failed: 1}
  - apiVersion: batch/v1
    kind: Job
    spec: {<<: *job, completionMode: Indexed, completions: 3, parallelism: 3, backoffLimitPerIndex: 1, suspend: true}
  - apiVersion: batch/v1
    kind: Job
    spec: {<<: *job, manualSelector: true, selector: {}}
    status:
      startTime: "2020-01-02T03:04:05Z"
      completionTime: "2020-01-02T04:04:05Z"
      succeeded: 1
      conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]
  - {apiVersion: batch/v1, kind: CronJob, spec: {schedule: "@daily", jobTemplate: {spec: *job}}}
  - {apiVersion: v1, kind: Service, spec: {selector: {a: b}, ports: [{name: web, port: 80}]}}
  - {apiVersion: v1, kind: Service, spec: {clusterIP: None}}
  - {apiVersion: v1, kind: Service, spec: {type: ExternalName, externalName: a.example.com}}
  - {apiVersion: v1, kind: Service, spec: {type: NodePort, sessionAffinity: ClientIP, ports: [{port: 80}]}}
  - apiVersion: v1
    kind: Service
    spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{name: web, port: 80}]}
    status: {loadBalancer: {ingress: [{ip: 10.1.1.1}]}}
  - {apiVersion: v1, kind: Endpoints, subsets: [{addresses: [{ip: 10.1.1.1}], ports: [{name: web, port: 80}]}]}
  - {apiVersion: v1, kind: ConfigMap, data: {key: a}}
  - {apiVersion: v1, kind: Secret, immutable: true, type: kubernetes.io/dockerconfigjson, data: {.dockerconfigjson: e30=}}
  - {apiVersion: v1, kind: ServiceAccount}
  - {apiVersion: v1, kind: Namespace}
  - {apiVersion: v1, kind: Node, spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoSchedule}]}}
  - {apiVersion: v1, kind: Node, spec: {podCIDR: 10.1.0.0/16, providerID: a}, status: {capacity: {cpu: "1"}}}
  - {apiVersion: v1, kind: Event, involvedObject: {namespace: kinds}}
  - apiVersion: events.k8s.io/v1
    kind: Event
    regarding: {namespace: kinds}
    eventTime: "2020-01-02T03:04:05.000000Z"
    reportingController: example.com/a
    reportingInstance: a
    action: Act
    reason: Because
    type: Normal
  - {apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Container, min: {cpu: 100m}, max: {cpu: "2"}, default: {cpu: "1"}}]}}
  - {apiVersion: v1, kind: ResourceQuota, spec: {hard: {cpu: "1"}, scopes: [NotTerminating]}}
  - {apiVersion: v1, kind: PersistentVolumeClaim, spec: *claim}
  - {apiVersion: v1, kind: PersistentVolumeClaim, spec: {<<: *claim, volumeName: v, storageClassName: a}, status: {phase: Bound, capacity: {storage: 1Gi}}}
  - {apiVersion: v1, kind: PersistentVolume, spec: {<<: &volume {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}}, hostPath: {path: /a}}}
  - {apiVersion: v1, kind: PersistentVolume, spec: {<<: *volume, csi: {driver: example.com, volumeHandle: h}, nodeAffinity: {required: *nodes}}}
  - {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: &scaler {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 3}}
  - {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {<<: *scaler, behavior: {}, metrics: [{type: Object, object: *object}]}}
  - {apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, spec: *scaler}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 1}}
  - {apiVersion: coordination.k8s.io/v1, kind: Lease}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 1}
  - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: box}
  - {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [10.1.1.1]}], ports: [{port: 80}]}
  - {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: FQDN, endpoints: [{addresses: [a.example.com]}]}
  - {apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {defaultBackend: *backend}}
  - {apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {rules: [{host: a.example.com, http: {paths: [{path: /, pathType: Exact, backend: *backend}]}}]}}
  - {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/a}}
  - {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {ingress: [{from: [{ipBlock: {cidr: 10.1.0.0/16}}]}]}}
  - {apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 10.7.0.1}, spec: {parentRef: {resource: things, name: a}}}
  - {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, spec: {cidrs: [10.0.0.0/28]}}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, rules: [{verbs: [get], apiGroups: [""], resources: [pods]}]}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, roleRef: {kind: Role, name: a}}
  - {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, roleRef: {kind: ClusterRole, name: a}}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/a}
  - {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, driverName: example.com, parameters: {a: b}}
  - {apiVersion: storage.k8s.io/v1, kind: CSIDriver}
  - {apiVersion: storage.k8s.io/v1, kind: CSINode, spec: {drivers: [{name: example.com, nodeID: id}]}}
  - {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, storageClassName: a}
  - {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, spec: {attacher: example.com, nodeName: a, source: {persistentVolumeName: a}}}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingWebhookConfiguration
    webhooks: &webhooks [{name: a.example.com, clientConfig: {url: "https://127.0.0.1:1"}, sideEffects: None, admissionReviewVersions: [v1], rules: [*rule]}]
  - {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, webhooks: *webhooks}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    spec: {matchConstraints: {resourceRules: [*rule]}, variables: [{name: size, expression: "1"}], validations: [{expression: "true"}]}
  - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, spec: {policyName: absent, validationActions: [Deny]}}
  - apiVersion: apiregistration.k8s.io/v1
    kind: APIService
    metadata: {name: v1.unserved.example.com}
    spec: {group: unserved.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 10}
  - {apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, spec: &request {request: *signing, signerName: example.com/a, usages: [server auth]}}
  - {apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, spec: *request, status: {conditions: [{type: Approved, status: "True"}]}}
  - apiVersion: flowcontrol.apiserver.k8s.io/v1
    kind: FlowSchema
    spec: {priorityLevelConfiguration: {name: catch-all}, rules: [{subjects: [{kind: User, user: {name: nobody}}], resourceRules: [*flow]}]}
  - {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}}
  - {apiVersion: resource.k8s.io/v1, kind: DeviceClass}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    spec: {driver: example.com, nodeName: a, pool: {name: main, generation: 1, resourceSliceCount: 1}, devices: [{name: card-0}]}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceClaim
    spec: &wanted {devices: {requests: [{name: card, exactly: {deviceClassName: c}}]}}
    status: {allocation: {devices: {results: [{request: card, driver: example.com, pool: main, device: card-0}]}}}
  - {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, spec: {devices: {requests: [{name: card, firstAvailable: [{name: a, deviceClassName: c}]}]}}}
  - {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, spec: {spec: *wanted}}
