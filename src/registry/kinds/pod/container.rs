//! The checks on containers.

use std::collections::HashSet;

use super::CONTAINER_LISTS;
use crate::meta::{Fault, Lookup, Quantity, names};
use crate::registry::kinds::check::{Field, PROTOCOLS, complaints, port_name};
use crate::registry::kinds::config::config_key;

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

pub(super) fn check_all(spec: &Field, volumes: &HashSet<&str>) {
    spec.get("containers").required();
    let mut seen = HashSet::new();
    for list in CONTAINER_LISTS {
        for container in spec.items(list) {
            container
                .get("name")
                .required()
                .named(names::dns_label)
                .unique(&mut seen);
            container.get("image").required();
            container
                .get("imagePullPolicy")
                .one_of(&["Always", "IfNotPresent", "Never"]);
            container
                .get("terminationMessagePolicy")
                .one_of(&["File", "FallbackToLogsOnError"]);
            check_ports(&container);
            check_environment(&container);
            check_mounts(&container, volumes);
            check_resources(&container.get("resources"));
            if list == "containers" || container.value["restartPolicy"] == "Always" {
                check_probes_and_hooks(&container);
                continue;
            }
            for field in PROBES.iter().chain(&["lifecycle"]) {
                container
                    .get(field)
                    .absent("may not be set for init containers without restartPolicy=Always");
            }
        }
    }
}

/// A template may hold an image that a Pod may not.
pub(super) fn check_images(spec: &Field) {
    for container in CONTAINER_LISTS.iter().flat_map(|list| spec.items(list)) {
        let image = container.get("image");
        if image.text().trim() != image.text() {
            image.invalid("must not have leading or trailing whitespace");
        }
    }
}

fn check_ports(container: &Field) {
    let mut seen = HashSet::new();
    for port in container.items("ports") {
        port.get("name").named(port_name).unique(&mut seen);
        match port.get("containerPort") {
            number if number.value.int("") == 0 => number.missing(""),
            number => number.port(),
        }
        port.get("hostPort").port();
        port.get("protocol").one_of(PROTOCOLS);
    }
}

fn variable_name(name: &str) -> Vec<String> {
    let is_allowed = |c: char| (' '..='~').contains(&c) && c != '=';
    let form = "a valid environment variable name must consist only of printable ASCII characters other than '='";
    complaints([(!name.chars().all(is_allowed), form)])
}

fn check_environment(container: &Field) {
    for variable in container.items("env") {
        variable.get("name").required().named(variable_name);
        let Some(source) = variable.find("valueFrom") else {
            continue;
        };
        for reference in ["configMapKeyRef", "secretKeyRef"]
            .iter()
            .filter_map(|name| source.find(name))
        {
            let name = reference.get("name");
            name.complain(name.text(), names::dns_subdomain);
            reference.get("key").required().named(config_key);
        }
        match source.value.entries("").count() {
            0 => source.invalid_as("", "must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"),
            _ if variable.value.has("value") => source.invalid_as("", "may not be specified when `value` is not empty"),
            1 => {}
            _ => source.invalid_as("", "may not have more than one field specified at a time"),
        }
    }
    for source in container.items("envFrom") {
        let references = ["configMapRef", "secretRef"]
            .iter()
            .filter_map(|name| source.find(name));
        let references: Vec<_> = references.collect();
        for reference in &references {
            reference.get("name").required().named(names::dns_subdomain);
        }
        let whole = container.get("envFrom");
        match references.len() {
            0 => whole.invalid_as("", "must specify one of: `configMapRef` or `secretRef`"),
            1 => {}
            _ => whole.invalid_as("", "may not have more than one field specified at a time"),
        }
    }
}

fn descending_path(path: &str) -> Vec<String> {
    complaints([
        (path.starts_with('/'), "must be a relative path"),
        (
            path.split('/').any(|part| part == ".."),
            "must not contain '..'",
        ),
    ])
}

fn check_mounts(container: &Field, volumes: &HashSet<&str>) {
    let mut paths = HashSet::new();
    for mount in container.items("volumeMounts") {
        let (name, path) = (mount.get("name"), mount.get("mountPath"));
        if !volumes.contains(name.required().text()) {
            name.report(
                name.path
                    .error(Fault::NotFound, Some(name.text().into()), ""),
            );
        }
        if !paths.insert(path.required().text()) {
            path.invalid("must be unique");
        }
        container
            .get("volumeMounts.subPath")
            .complain(mount.value.text("subPath"), descending_path);
    }
}

fn resource_name(name: &str) -> Vec<String> {
    let is_standard =
        ["cpu", "memory", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-");
    let is_unknown = !is_standard && !name.contains('/');
    let mut found = names::qualified_name(name);
    found.extend(complaints([
        (
            is_unknown && name != "storage",
            "must be a standard resource type or fully qualified",
        ),
        (is_unknown, "must be a standard resource for containers"),
    ]));
    found
}

fn check_resources(resources: &Field) {
    for bound in ["limits", "requests"] {
        let amounts = resources.get(bound);
        for (name, _) in amounts.value.entries("") {
            let field = amounts.key(name);
            field.complain(name, resource_name);
            let limit = resources.value["limits"][name].text("");
            if let (Some(amount), Ok(most)) = (field.quantity(), Quantity::parse(limit))
                && amount > most
            {
                amounts.invalid_as(
                    field.text(),
                    format!("must be less than or equal to {name} limit of {limit}"),
                );
            }
        }
    }
}

fn check_probes_and_hooks(container: &Field) {
    for name in PROBES {
        let Some(probe) = container.find(name) else {
            continue;
        };
        check_handler(&probe);
        probe.not_negative(&[
            "initialDelaySeconds",
            "timeoutSeconds",
            "periodSeconds",
            "successThreshold",
            "failureThreshold",
        ]);
        if name != "readinessProbe" && probe.value.int("successThreshold") != 1 {
            probe.get("successThreshold").invalid("must be 1");
        }
    }
    for hook in ["lifecycle.postStart", "lifecycle.preStop"]
        .iter()
        .filter_map(|name| container.find(name))
    {
        check_handler(&hook);
    }
}

fn check_handler(handler: &Field) {
    let names = ["exec", "httpGet", "tcpSocket", "grpc", "sleep"];
    let mut actions = names.iter().filter_map(|name| handler.find(name));
    let Some(action) = actions.next() else {
        return handler.missing("must specify a handler type");
    };
    if handler.value.has("exec") {
        action.get("command").required();
    }
    action.get("port").port();
    action.get("scheme").one_of(&["HTTP", "HTTPS"]);
    for another in actions {
        another.forbidden("may not specify more than 1 handler type");
    }
}
