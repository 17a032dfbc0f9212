//! Defaults and refusals of the built-in kinds. The expected values are kube-apiserver's.

use jiff::Timestamp;
use serde_json::Value;

use super::autoscaler::{autoscaler_as_v1, autoscaler_as_v2};
use super::*;
use crate::codec;
use crate::meta::Lookup;
use crate::registry::write::strategy::{Change, Part};
use crate::schema::builtin;

const POD: &str = "{containers: [{name: a, image: 'a:1'}]}";

fn yaml(text: &str) -> Value {
    codec::yaml(text.as_bytes()).unwrap().value
}

/// The least that makes a valid object of a kind.
fn minimal(kind: &str) -> Value {
    let template = format!("{{metadata: {{labels: {{a: b}}}}, spec: {POD}}}");
    let job = "{template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}";
    let mut object = yaml(&match kind {
        "Pod" => format!("spec: {POD}"),
        "Deployment" | "StatefulSet" | "DaemonSet" => {
            format!("spec: {{selector: {{matchLabels: {{a: b}}}}, template: {template}}}")
        }
        "Job" => format!("spec: {job}"),
        "CronJob" => format!("spec: {{schedule: '@daily', jobTemplate: {{spec: {job}}}}}"),
        "Service" => "spec: {clusterIP: 10.0.0.9, ports: [{port: 80}]}".to_owned(),
        "RoleBinding" => "roleRef: {kind: Role, name: a}".to_owned(),
        _ => "{}".to_owned(),
    });
    object.put("metadata", yaml("{name: one, namespace: here, uid: u}"));
    object
}

fn named(kind: &str) -> &'static BuiltinKind {
    let mut kinds = builtin::kinds().iter();
    kinds.find(|known| known.kind == kind).unwrap()
}

/// Merges a patch and runs the strategy's part of the pipeline.
fn write(kind: &str, patch: &str, old: Option<&Value>) -> (Value, Vec<String>) {
    let builtin = named(kind);
    let strategy = strategy_for(builtin, Features::default());
    let mut object = old.cloned().unwrap_or_else(|| minimal(kind));
    json_patch::merge(&mut object, &yaml(patch));
    assert_eq!(
        builtin::normalize(&builtin.schema(), &mut object),
        Ok(vec![])
    );
    let change = Change {
        old,
        part: Part::Whole,
        now: Timestamp::UNIX_EPOCH,
    };
    strategy.apply_defaults(&mut object);
    if old.is_none() {
        object.unset("status");
    }
    strategy.prepare(&mut object, change);
    let errors = strategy.validate(&object, change);
    (object, errors.iter().map(ToString::to_string).collect())
}

#[test]
#[rustfmt::skip]
fn what_is_left_out_is_filled_in() {
    let cases = [
        ("Secret", "stringData: {a: é}", "data.a", "w6k="),
        ("Pod", "spec: {serviceAccount: a}", "spec.serviceAccountName", "a"),
        ("Pod", "spec: {volumes: [{name: v}]}", "spec.volumes", "[{name: v, emptyDir: {}}]"),
        ("Pod", "spec: {containers: [{name: a, image: a, resources: {requests: {cpu: 1}}}]}", "status.qosClass", "Burstable"),
        ("Pod", "spec: {containers: [{name: a, image: a, resources: {limits: {cpu: 1, memory: 1}}}]}", "status.qosClass", "Guaranteed"),
        ("Deployment", "{}", "spec.strategy.rollingUpdate", "{maxSurge: 25%, maxUnavailable: 25%}"),
        ("Deployment", "spec: {replicas: 0}", "spec.replicas", "0"),
        ("Deployment", "spec: {strategy: {type: Recreate}}", "spec.strategy", "{type: Recreate}"),
        ("StatefulSet", "{}", "spec.updateStrategy", "{type: RollingUpdate, rollingUpdate: {partition: 0}}"),
        ("DaemonSet", "{}", "spec.updateStrategy.rollingUpdate", "{maxSurge: 0, maxUnavailable: 1}"),
        ("Job", "spec: {parallelism: 2}", "spec.completions", "null"),
        ("Job", "{}", "spec.selector.matchLabels", "{batch.kubernetes.io/controller-uid: u}"),
        ("CronJob", "{}", "spec.concurrencyPolicy", "Allow"),
        ("Service", "{}", "spec.ports", "[{port: 80, targetPort: 80, protocol: TCP}]"),
        ("Service", "spec: {clusterIP: None}", "spec.ipFamilyPolicy", "RequireDualStack"),
        ("Pod", "spec: {volumes: [{name: v, image: {reference: a}}]}", "spec.volumes", "null"),
        ("Pod", "spec: {resources: {limits: {cpu: 2}}, containers: [{name: a, image: a, resources: {limits: {cpu: 1}}}]}", "spec.resources.requests", "{cpu: '1'}"),
        ("PersistentVolumeClaim", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}, dataSource: {kind: PersistentVolumeClaim, name: a}}", "spec.dataSourceRef.name", "a"),
        ("PriorityLevelConfiguration", "spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}", "spec.limited.limitResponse.queuing.queues", "64"),
        ("NetworkPolicy", "spec: {egress: [{}]}", "spec.policyTypes", "[Ingress, Egress]"),
    ];
    for (kind, patch, path, want) in cases {
        let (object, errors) = write(kind, patch, None);
        assert_eq!((object.at(path), errors), (&yaml(want), vec![]), "{kind} {patch}");
    }
}

#[test]
fn an_image_without_a_fixed_version_is_always_pulled() {
    for (image, want) in [
        ("a", "Always"),
        ("host:5/a", "Always"),
        ("a:latest", "Always"),
        ("a:1", "IfNotPresent"),
        ("a@sha256:0", "IfNotPresent"),
    ] {
        let (pod, _) = write(
            "Pod",
            &format!("spec: {{containers: [{{name: a, image: '{image}'}}]}}"),
            None,
        );
        assert_eq!(
            pod["spec"]["containers"][0]["imagePullPolicy"], want,
            "{image}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn a_create_with_one_fault_gets_one_cause() {
    let cases = [
        ("ConfigMap", "data: {'.': a}", r#"data[.]: Invalid value: ".": must not be '.'"#),
        ("Secret", "type: kubernetes.io/ssh-auth", "data[ssh-privatekey]: Required value"),
        ("Lease", "spec: {leaseDurationSeconds: 0}", "spec.leaseDurationSeconds: Invalid value: 0: must be greater than 0"),
        ("Event", "{}", r#"involvedObject.namespace: Invalid value: "": does not match event.namespace"#),
        ("Pod", "spec: {containers: []}", "spec.containers: Required value"),
        ("Pod", "spec: {initContainers: [{name: a, image: a}]}", r#"spec.initContainers[0].name: Duplicate value: "a""#),
        ("Pod", "spec: {containers: [{name: a, image: a, volumeMounts: [{name: v, mountPath: /v}]}]}", r#"spec.containers[0].volumeMounts[0].name: Not found: "v""#),
        ("Pod", "spec: {containers: [{name: a, image: a, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]}", r#"spec.containers[0].resources.requests: Invalid value: "2": must be less than or equal to cpu limit of 1"#),
        ("Deployment", "spec: {selector: {matchLabels: null}}", "spec.selector: Invalid value: {}: empty selector is invalid for deployment"),
        ("Deployment", "spec: {strategy: {type: X}}", r#"spec.strategy: Unsupported value: {"Type":"X","RollingUpdate":null}: supported values: "Recreate", "RollingUpdate""#),
        ("DaemonSet", "spec: {updateStrategy: {rollingUpdate: {maxSurge: 1}}}", "spec.updateStrategy.rollingUpdate.maxSurge: Invalid value: 1: may not be set when maxUnavailable is non-zero"),
        ("Job", "spec: {parallelism: 2, completionMode: Indexed}", "spec.completions: Required value: when completion mode is Indexed"),
        ("Service", "spec: {ports: null}", "spec.ports: Required value"),
        ("Service", "spec: {type: NodePort, clusterIP: None}", r#"spec.clusterIPs[0]: Invalid value: "None": may not be set to 'None' for NodePort services"#),
        ("Pod", "spec: {volumes: [{name: v, secret: {secretName: a, defaultMode: 512}}]}", "spec.volumes[0].secret.defaultMode: Invalid value: 512: must be a number between 0 and 0777 (octal), both inclusive"),
        ("Pod", "spec: {volumes: [{name: v, emptyDir: {}, hostPath: {}}]}", "spec.volumes[0].hostPath: Forbidden: may not specify more than 1 volume type"),
        ("Pod", "spec: {os: {name: windows}, hostPID: true}", "spec.hostPID: Forbidden: cannot be set for a windows pod"),
        ("Pod", "spec: {containers: [{name: a, image: a, resources: {requests: {example.com/card: 1}}}]}", "spec.containers[0].resources.limits: Required value: Limit must be set for non overcommitable resources"),
        ("Node", "spec: {taints: [{key: a}]}", "metadata.taints[0].effect: Required value"),
        ("CronJob", "spec: {timeZone: Mars/Base}", r#"spec.timeZone: Invalid value: "Mars/Base": unknown time zone Mars/Base"#),
        ("Job", "spec: {completionMode: Indexed, successPolicy: {rules: [{succeededIndexes: '9'}]}}", r#"spec.successPolicy.rules[0].succeededIndexes: Invalid value: "9": error parsing succeededIndexes: too large index: "9""#),
        ("Endpoints", "subsets: [{addresses: [{ip: 127.0.0.1}]}]", r#"subsets[0].addresses[0].ip: Invalid value: "127.0.0.1": may not be in the loopback range (127.0.0.0/8, ::1/128)"#),
        ("ValidatingAdmissionPolicy", "spec: {matchConstraints: {resourceRules: [{operations: ['*'], apiGroups: [a], apiVersions: [v1], resources: [a]}]}, \
            variables: [{name: a, expression: '1'}], validations: [{expression: variables.a > 0, messageExpression: '1'}], auditAnnotations: [{key: a, valueExpression: 'null'}]}",
            r#"spec.validations[0].messageExpression: Invalid value: "1": must evaluate to string but got int"#),
        ("RuntimeClass", "handler: a.b", r#"handler: Invalid value: "a.b": must not contain dots"#),
        ("DeviceClass", "spec: {selectors: [{cel: {expression: '1'}}]}", r#"spec.selectors[0].cel.expression: Invalid value: "1": must evaluate to bool or the unknown type, not int"#),
        ("Role", "rules: [{verbs: [get], nonResourceURLs: [/a]}]", r#"rules[0].nonResourceURLs: Invalid value: ["/a"]: namespaced rules cannot apply to non-resource URLs"#),
    ];
    for (kind, patch, want) in cases {
        assert_eq!(write(kind, patch, None).1, [want], "{kind} {patch}");
    }
}

#[test]
#[rustfmt::skip]
fn an_update_changes_only_what_is_mutable() {
    let cases = [
        ("ConfigMap", "immutable: true", "data: {a: b}", Some("data")),
        ("Pod", "{}", "spec: {containers: [{name: a, image: 'a:2'}]}", None),
        ("Pod", "{}", "spec: {restartPolicy: Never}", Some("spec")),
        ("Pod", "spec: {schedulingGates: [{name: a}]}", "spec: {schedulingGates: null, nodeSelector: {a: b}}", None),
        ("StatefulSet", "{}", "spec: {replicas: 3}", None),
        ("StatefulSet", "{}", "spec: {serviceName: b}", Some("spec")),
        ("Job", "{}", "spec: {template: {spec: {nodeSelector: {a: b}}}}", Some("spec.template")),
        ("Job", "spec: {suspend: true}", "spec: {template: {spec: {nodeSelector: {a: b}}}}", None),
        ("Service", "{}", "spec: {clusterIP: null, clusterIPs: null}", None),
        ("Service", "{}", "spec: {clusterIP: 10.0.0.8}", Some("spec.clusterIPs[0]")),
        ("Service", "{}", "spec: {type: ExternalName, externalName: a}", None),
        ("Service", "spec: {type: NodePort, ports: [{port: 1, nodePort: 30001}]}", "spec: {type: ClusterIP}", None),
        ("RoleBinding", "{}", "roleRef: {name: b}", Some("roleRef")),
    ];
    for (kind, first, patch, want) in cases {
        let (old, _) = write(kind, first, None);
        let (_, errors) = write(kind, patch, Some(&old));
        let paths: Vec<_> = errors.iter().filter_map(|error| error.split(':').next()).collect();
        assert_eq!(paths, Vec::from_iter(want), "{kind} {patch}: {errors:?}");
    }
}

/// The values are those that the first release stored.
#[test]
#[rustfmt::skip]
fn what_an_earlier_release_let_pass_does_not_block_an_update() {
    let volumes = "[{name: a, configMap: {name: a, defaultMode: 512}}, {name: b, rbd: {monitors: [m], image: i}}]";
    let (mut old, _) = write("Pod", "{}", None);
    old.put("spec.volumes", yaml(volumes));
    old.put("spec.hostnameOverride", "kept");
    let cases = [
        ("metadata: {labels: {a: b}}", vec![]),
        ("spec: {activeDeadlineSeconds: 5}", vec![]),
        ("spec: {activeDeadlineSeconds: 0}", vec!["spec.activeDeadlineSeconds: Invalid value: 0: must be between 1 and 2147483647, inclusive"]),
    ];
    for (patch, want) in cases {
        assert_eq!(write("Pod", patch, Some(&old)).1, want, "{patch}");
    }
}

#[test]
#[rustfmt::skip]
fn a_pods_subresources_have_rules_of_their_own() {
    let sized = |resources: &str| format!("spec: {{containers: [{{name: a, image: 'a:1', resources: {resources}}}]}}");
    let (old, _) = write("Pod", &sized("{limits: {cpu: 1}}"), None);
    let cases = [
        ("resize", sized("{limits: {cpu: 2}}"), None),
        ("resize", sized("{limits: {cpu: 1, ephemeral-storage: 1}}"), Some("spec: Forbidden: only cpu and memory resources are mutable")),
        ("ephemeralcontainers", "spec: {ephemeralContainers: [{name: b, image: b}]}".into(), None),
        ("ephemeralcontainers", "spec: {ephemeralContainers: [{name: a, image: b}]}".into(), Some(r#"spec.ephemeralContainers[0].name: Duplicate value: "a""#)),
    ];
    for (subresource, patch, want) in cases {
        let (new, _) = write("Pod", &patch, Some(&old));
        let causes = builtin::constraints::validate(named("Pod").record(), subresource, &new, Some(&old), Features::default());
        assert_eq!(Vec::from_iter(causes.iter().map(ToString::to_string)), Vec::from_iter(want), "{patch}");
    }
}

#[test]
fn only_a_pod_with_something_to_stop_gets_time() {
    let cases = [
        ("spec: {nodeName: a}", None, 30),
        ("spec: {nodeName: a}", Some(0), 0),
        ("spec: {nodeName: a}", Some(-5), 1),
        ("{}", Some(9), 0),
    ];
    for (patch, requested, want) in cases {
        let (pod, _) = write("Pod", patch, None);
        assert_eq!(
            strategy_for(named("Pod"), Features::default()).grace_period(&pod, requested),
            Some(want),
            "{patch}"
        );
    }
}

#[test]
fn an_autoscaler_loses_nothing_on_its_way_through_v1() {
    let memory = "{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}";
    let cpu = "{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}";
    for (metrics, want) in [
        (cpu.to_owned(), "50"),
        (memory.to_owned(), "null"),
        (format!("{cpu}, {memory}"), "50"),
    ] {
        let patch = format!("{{apiVersion: autoscaling/v2, spec: {{metrics: [{metrics}]}}}}");
        let (v2, _) = write("HorizontalPodAutoscaler", &patch, None);
        let v1 = autoscaler_as_v1(v2.clone());
        assert_eq!(v1["spec"]["targetCPUUtilizationPercentage"], yaml(want));
        assert_eq!(autoscaler_as_v2(v1), v2);
    }
}
