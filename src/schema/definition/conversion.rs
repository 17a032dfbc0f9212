//! The conversion strategy of a definition, and where its webhook is found.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use x509_parser::pem::Pem;

use super::is_established;
use super::names::one_of;
use super::walk::{list, text};
use crate::meta::{FieldError, FieldPath, NameRule};
use crate::schema::uri::Uri;

const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

/// The causes use the paths of Kubernetes' older API.
pub(super) fn validate(
    spec: &Value,
    old: Option<&Value>,
    at: &FieldPath,
    errors: &mut Vec<FieldError>,
) {
    let (strategy, webhook) = (
        text(&spec["conversion"]["strategy"]),
        &spec["conversion"]["webhook"],
    );
    let (config, config_at) = (&webhook["clientConfig"], at.child("webhookClientConfig"));
    let (versions, versions_at) = (
        list(&webhook["conversionReviewVersions"]),
        at.child("conversionReviewVersions"),
    );
    errors.extend(one_of(
        strategy,
        &["None", "Webhook"],
        &at.child("strategy"),
    ));
    if strategy != "Webhook" {
        for (given, at) in [
            (!config.is_null(), config_at),
            (!versions.is_empty(), versions_at),
        ] {
            errors
                .extend(given.then(|| {
                    at.forbidden("should not be set when strategy is not set to Webhook")
                }));
        }
        return;
    }
    if config.is_null() {
        errors.push(config_at.required("required when strategy is set to Webhook"));
    } else {
        errors.extend(validate_client_config(config, &config_at));
    }
    // Installers create a definition with a placeholder and inject the bundle later; a good one may not go bad.
    let had_good_bundle =
        |old: &Value| bundle_fault(&old["spec"]["conversion"]["webhook"]["clientConfig"]).is_none();
    if old.is_some_and(|old| is_established(old) && had_good_bundle(old))
        && let Some(fault) = bundle_fault(config)
    {
        errors.push(config_at.child("caBundle").invalid(
            config["caBundle"].clone(),
            format!("unable to load root certificates: {fault}"),
        ));
    }
    validate_review_versions(versions, &versions_at, errors);
}

/// What is wrong with the `caBundle` of a `clientConfig`.
pub(crate) fn bundle_fault(config: &Value) -> Option<&'static str> {
    let bundle = BASE64_STANDARD
        .decode(text(&config["caBundle"]))
        .ok()
        .filter(|bundle| !bundle.is_empty())?;
    let blocks: Vec<Pem> = Pem::iter_from_buffer(&bundle)
        .map_while(Result::ok)
        .collect();
    let mut certificates = blocks
        .iter()
        .filter(|block| block.label == "CERTIFICATE")
        .peekable();
    match certificates.peek().copied() {
        None if blocks.is_empty() => Some("unable to parse bytes as PEM block"),
        None => Some("no valid certificate authority data found"),

        Some(_) => certificates
            .all(|block| block.parse_x509().is_err())
            .then_some("failed to parse certificate: x509: malformed certificate"),
    }
}

fn validate_review_versions(versions: &[Value], at: &FieldPath, errors: &mut Vec<FieldError>) {
    let mut seen = HashSet::new();
    for (index, version) in versions.iter().map(text).enumerate() {
        let faults = if seen.insert(version) {
            NameRule::Label1035.check(version)
        } else {
            vec!["duplicate version".to_owned()]
        };
        errors.extend(
            faults
                .into_iter()
                .map(|fault| at.index(index).invalid(version, fault)),
        );
    }
    if versions.is_empty() {
        errors.push(at.required(""));
    } else if !REVIEW_VERSIONS.iter().any(|known| seen.contains(known)) {
        errors.push(at.invalid(
            versions,
            format!(
                "must include at least one of {}",
                REVIEW_VERSIONS.join(", ")
            ),
        ));
    }
}

/// Checks the `clientConfig` of any webhook.
pub(crate) fn validate_client_config(config: &Value, at: &FieldPath) -> Vec<FieldError> {
    match (config["url"].as_str(), config.get("service")) {
        (Some(url), None) => validate_url(url, &at.child("url")),
        (None, Some(service)) => validate_service(service, &at.child("service")),
        _ => vec![at.required("exactly one of url or service is required")],
    }
}

fn validate_url(url: &str, at: &FieldPath) -> Vec<FieldError> {
    const FORM: &str = "desired format: https://host[/path]";
    let url = match Uri::parse(url) {
        Ok(url) => url,
        Err(why) => return vec![at.required(format!("url must be a valid URL: {why}; {FORM}"))],
    };
    let scheme = url.scheme.to_ascii_lowercase();
    let faults = [
        (scheme != "https").then(|| {
            at.invalid(
                scheme,
                format!("'https' is the only allowed URL scheme; {FORM}"),
            )
        }),
        url.host
            .is_empty()
            .then(|| at.invalid("", format!("host must be specified; {FORM}"))),
        url.user
            .map(|user| at.invalid(user, "user information is not permitted in the URL")),
        (!url.fragment.is_empty())
            .then(|| at.invalid(url.fragment, "fragments are not permitted in the URL")),
        (!url.query.is_empty())
            .then(|| at.invalid(url.query, "query parameters are not permitted in the URL")),
    ];
    faults.into_iter().flatten().collect()
}

fn validate_service(service: &Value, at: &FieldPath) -> Vec<FieldError> {
    let missing = ["name", "namespace"]
        .into_iter()
        .filter(|field| text(&service[field]).is_empty());
    let mut errors: Vec<_> = missing.map(|field| at.child(field).required("")).collect();
    if let Some(port) = service["port"]
        .as_i64()
        .filter(|port| !(1..=65535).contains(port))
    {
        errors.push(at.child("port").invalid(
            port,
            "port is not valid: must be between 1 and 65535, inclusive",
        ));
    }
    let (path, at) = (text(&service["path"]), at.child("path"));
    if path.is_empty() || path == "/" {
        return errors;
    }
    if !path.starts_with('/') {
        errors.push(at.invalid(path, "must start with a '/'"));
    }
    let segments = path.get(1..).unwrap_or(path);
    for (index, segment) in segments
        .strip_suffix('/')
        .unwrap_or(segments)
        .split('/')
        .enumerate()
    {
        let faults = match segment {
            "" => vec![" may not be empty".to_owned()],
            _ => NameRule::Subdomain
                .check(segment)
                .iter()
                .map(|fault| format!(": {fault}"))
                .collect(),
        };
        errors.extend(
            faults
                .iter()
                .map(|fault| at.invalid(path, format!("segment[{index}]{fault}"))),
        );
    }
    errors
}
