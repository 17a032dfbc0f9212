//! The forms of text that rules can name, where CEL cannot say them or would be slow.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::Pem;
use x509_parser::prelude::FromDer;

use super::{addresses, schedule};
use crate::cel::{CompileError, Declared, Program, Type};
use crate::meta::{Quantity, names};
use crate::schema::{JsonPath, Schema};

/// Gives the complaints about a text.
pub(super) type Format = fn(&str) -> Vec<String>;

const KEY_FORM: &str = "a valid config key must consist of alphanumeric characters, '-', '_' or '.' (e.g. 'key.name',  or 'KEY_NAME',  or 'key-name', regex used for validation is '[-._a-zA-Z0-9]+')";
const VARIABLE_FORM: &str = "a valid environment variable name must consist only of printable ASCII characters other than '='";

pub(super) fn named(name: &str) -> Option<Format> {
    Some(match name {
        "dnsLabel" => names::dns_label,
        "dns1035Label" => names::dns_1035_label,
        "dnsSubdomain" => names::dns_subdomain,
        "qualifiedName" => names::qualified_name,
        "labelValue" => names::label_value,
        "pathSegment" => names::path_segment,
        "anyCaseSubdomain" => |text| names::dns_subdomain(&text.to_lowercase()),
        "anyCaseQualifiedName" => |text| names::qualified_name(&text.to_lowercase()),
        "portName" => port_name,
        "configKey" => config_key,
        "variableName" => variable_name,
        "noParentPath" => |path| {
            complaints([(
                path.split('/').any(|part| part == ".."),
                "must not contain '..'",
            )])
        },
        "notNegative" => {
            |text| complaints([(sign(text) < 0, "must be greater than or equal to 0")])
        }
        "positive" => |text| complaints([(sign(text) <= 0, "must be greater than zero")]),
        "ip" => |text| Vec::from_iter(addresses::ip(text)),
        "cidr" => |text| Vec::from_iter(addresses::cidr(text)),
        "routableIP" => |text| Vec::from_iter(addresses::routable_ip(text)),
        "canonicalIP" => |text| Vec::from_iter(addresses::canonical_ip(text)),
        "canonicalCIDR" => |text| Vec::from_iter(addresses::canonical_cidr(text)),
        "canonicalInterface" => |text| Vec::from_iter(addresses::canonical_interface(text)),
        "ipAdvice" => |text| Vec::from_iter(addresses::ip_advice(text)),
        "cidrAdvice" => |text| Vec::from_iter(addresses::cidr_advice(text)),
        "schedule" => |text| Vec::from_iter(schedule::check(text).err()),
        "timeZone" => |name| Vec::from_iter(time_zone(name)),
        "jsonPath" => |text| Vec::from_iter(json_path(text)),
        "encodedJSONObject" => encoded_json_object,
        "certificateRequest" => |text| Vec::from_iter(certificate_request(text).err()),
        "certificateChain" => |text| Vec::from_iter(certificate_chain(text).err()),
        "strictIP" => |text| Vec::from_iter(addresses::strict_ip(text)),
        "strictCIDR" => |text| Vec::from_iter(addresses::strict_cidr(text)),
        "deviceSelector" => |source| Vec::from_iter(device_selector(source)),
        _ => return None,
    })
}

/// The messages of the faults that are present.
fn complaints<const N: usize>(faults: [(bool, &str); N]) -> Vec<String> {
    let present = faults.into_iter().filter(|(is_present, _)| *is_present);
    present.map(|(_, message)| message.to_owned()).collect()
}

fn sign(quantity: &str) -> i64 {
    Quantity::parse(quantity).map_or(0, |quantity| quantity.sign())
}

fn port_name(name: &str) -> Vec<String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    complaints([
        (name.len() > 15, "must be no more than 15 characters"),
        (
            name.is_empty() || !name.chars().all(is_allowed),
            "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)",
        ),
        (
            !name.contains(|c: char| c.is_ascii_lowercase()),
            "must contain at least one letter (a-z)",
        ),
        (name.contains("--"), "must not contain consecutive hyphens"),
        (
            name.starts_with('-') || name.ends_with('-'),
            "must not begin or end with a hyphen",
        ),
    ])
}

fn config_key(key: &str) -> Vec<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    complaints([
        (key.len() > 253, "must be no more than 253 characters"),
        (key.is_empty() || !key.chars().all(is_allowed), KEY_FORM),
        (key == ".", "must not be '.'"),
        (key == "..", "must not be '..'"),
        (
            key != ".." && key.starts_with(".."),
            "must not start with '..'",
        ),
    ])
}

fn variable_name(name: &str) -> Vec<String> {
    let is_allowed = |c: char| (' '..='~').contains(&c) && c != '=';
    complaints([(!name.chars().all(is_allowed), VARIABLE_FORM)])
}

fn time_zone(name: &str) -> Option<String> {
    if name.eq_ignore_ascii_case("local") {
        return Some(
            "timeZone must be an explicit time zone as defined in https://www.iana.org/time-zones"
                .to_owned(),
        );
    }
    // The database ignores case, and Kubernetes does not.
    let is_known = jiff::tz::TimeZone::get(name).is_ok_and(|zone| zone.iana_name() == Some(name));
    (!is_known).then(|| format!("unknown time zone {name}"))
}

/// Its first dot may be left out.
fn json_path(text: &str) -> Option<String> {
    let dot = if text.starts_with(|c: char| c.is_alphanumeric() || c == '_') {
        "."
    } else {
        ""
    };
    let why = JsonPath::parse(&format!("{dot}{text}")).err()?;
    Some(format!("invalid JSONPath: {why}"))
}

fn encoded_json_object(base64: &str) -> Vec<String> {
    let content = serde_json::from_slice(&STANDARD.decode(base64).unwrap_or_default());
    let is_object = matches!(content, Ok(Value::Object(_) | Value::Null));
    complaints([(!is_object, "must be a JSON object")])
}

fn pem_blocks(base64: &str) -> Vec<Pem> {
    let text = STANDARD.decode(base64).unwrap_or_default();
    Pem::iter_from_buffer(&text).map_while(Result::ok).collect()
}

fn certificate_request(base64: &str) -> Result<(), String> {
    match pem_blocks(base64).first() {
        Some(block) if block.label == "CERTIFICATE REQUEST" => {
            let request = X509CertificationRequest::from_der(&block.contents);
            request.map(drop).map_err(|why| why.to_string())
        }
        _ => Err("PEM block type must be CERTIFICATE REQUEST".to_owned()),
    }
}

fn certificate_chain(base64: &str) -> Result<(), String> {
    let blocks = pem_blocks(base64);
    if blocks.is_empty() {
        return Err("must contain at least one CERTIFICATE PEM block".to_owned());
    }
    blocks
        .iter()
        .try_for_each(|block| match block.label.as_str() {
            "CERTIFICATE" => block.parse_x509().map(drop).map_err(|why| why.to_string()),
            label => Err(format!(
                "only CERTIFICATE PEM blocks are allowed, found {label:?}"
            )),
        })
}

fn device_selector(source: &str) -> Option<String> {
    static DEVICE: LazyLock<Schema> = LazyLock::new(|| {
        let map = |values: Value| json!({"type": "object", "additionalProperties": values});
        let by_domain = map(map(json!({"x-kubernetes-int-or-string": true})));
        let fields =
            json!({"driver": {"type": "string"}, "attributes": by_domain, "capacity": by_domain});
        serde_json::from_value(json!({"type": "object", "properties": fields})).unwrap_or_default()
    });
    // The evaluator lacks this macro, which only device selectors may use.
    if source.contains("cel.bind(") {
        return None;
    }
    let device = Declared::new(&DEVICE, false).to_type("kubernetes.DRADevice")?;
    match Program::compile(source, &[("device", device)], &Type::Bool).err()? {
        CompileError::ResultType(other) if other == "dyn" => None,
        CompileError::ResultType(other) => Some(format!(
            "must evaluate to bool or the unknown type, not {other}"
        )),
        CompileError::Source(why) => Some(format!("compilation failed: {why}")),
        CompileError::Constant(why) => Some(format!("program instantiation failed: {why}")),
    }
}
