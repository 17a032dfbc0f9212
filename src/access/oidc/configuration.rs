//! Kubernetes' AuthenticationConfiguration, as its file has it.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::access::tokens::AUDIENCE;
use crate::codec;

const VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];
const MAX_ISSUERS: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Configuration {
    api_version: String,
    kind: String,
    #[serde(default)]
    jwt: Vec<Jwt>,
    anonymous: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Jwt {
    pub issuer: IssuerSettings,
    #[serde(default)]
    pub claim_validation_rules: Vec<ClaimRule>,
    pub claim_mappings: Mappings,
    #[serde(default)]
    pub user_validation_rules: Vec<UserRule>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct IssuerSettings {
    pub url: String,
    #[serde(rename = "discoveryURL")]
    pub discovery_url: String,
    pub certificate_authority: String,
    pub audiences: Vec<String>,
    audience_match_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ClaimRule {
    pub claim: String,
    pub required_value: String,
    pub expression: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UserRule {
    pub expression: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Mappings {
    pub username: ClaimOrExpression,
    pub groups: ClaimOrExpression,
    pub uid: ClaimOrExpression,
    pub extra: Vec<ExtraMapping>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClaimOrExpression {
    pub claim: String,
    pub prefix: Option<String>,
    pub expression: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ExtraMapping {
    pub key: String,
    pub value_expression: String,
}

/// An error begins with the path of its field.
pub(super) fn parse(text: &str) -> Result<Vec<Jwt>, String> {
    let file: Configuration = codec::configuration(text)?;
    let version = file.api_version.strip_prefix("apiserver.config.k8s.io/");
    if file.kind != "AuthenticationConfiguration" || !version.is_some_and(|v| VERSIONS.contains(&v))
    {
        return Err(
            "expected apiVersion apiserver.config.k8s.io/v1 and kind AuthenticationConfiguration"
                .to_owned(),
        );
    }
    if file.anonymous.is_some() {
        tracing::warn!(
            "`anonymous` has no effect: health checks and /version are open, and nothing else is"
        );
    }
    if file.jwt.len() > MAX_ISSUERS {
        return Err(format!("jwt: must have at most {MAX_ISSUERS} items"));
    }
    let mut seen = HashSet::from([AUDIENCE]);
    for (index, jwt) in file.jwt.iter().enumerate() {
        jwt.issuer
            .check()
            .map_err(|why| format!("jwt[{index}].issuer.{why}"))?;
        if !seen.insert(&jwt.issuer.url) {
            return Err(format!("jwt[{index}].issuer.url: another issuer has it"));
        }
    }
    Ok(file.jwt)
}

impl IssuerSettings {
    fn check(&self) -> Result<(), String> {
        check_url(&self.url).map_err(|why| format!("url: {why}"))?;
        if !self.discovery_url.is_empty() {
            check_url(&self.discovery_url).map_err(|why| format!("discoveryURL: {why}"))?;
        }
        if !self.certificate_authority.is_empty() {
            crate::webhook::trust::tls_config(self.certificate_authority.as_bytes())
                .map_err(|why| format!("certificateAuthority: {why}"))?;
        }
        if self.audiences.is_empty() || self.audiences.contains(&String::new()) {
            return Err("audiences: at least one is required, and none may be empty".to_owned());
        }
        match (self.audience_match_policy.as_str(), self.audiences.len()) {
            ("MatchAny", _) | ("", 1) => Ok(()),
            _ => Err(
                "audienceMatchPolicy: must be MatchAny, or absent for a single audience".to_owned(),
            ),
        }
    }
}

fn check_url(text: &str) -> Result<(), &'static str> {
    let url = url::Url::parse(text).map_err(|_| "must be a URL")?;
    if url.scheme() != "https" {
        return Err("must begin with https://");
    }
    let has_user = !url.username().is_empty() || url.password().is_some();
    if has_user || url.query().is_some() || url.fragment().is_some() {
        return Err("must have no user, no query and no fragment");
    }
    Ok(())
}
