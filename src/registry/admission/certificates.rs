//! The plugins that guard CertificateSigningRequests: who may approve or sign for a signer, and for whom.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer;

use super::{Converter, Outcome, Phase, Plugin, Review};
use crate::access::{ADMINISTRATORS, Attributes, Authorizer};
use crate::meta::Lookup;

const REQUESTS: &str = "certificatesigningrequests.certificates.k8s.io";
const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

/// Writing a subresource takes a verb on the request's signer too.
pub(super) struct SignerPermission {
    name: &'static str,
    subresource: &'static str,
    verb: &'static str,
    authorizer: Arc<Authorizer>,
}

impl SignerPermission {
    pub(super) fn to_approve(authorizer: &Arc<Authorizer>) -> Self {
        Self {
            name: "CertificateApproval",
            subresource: "approval",
            verb: "approve",
            authorizer: authorizer.clone(),
        }
    }

    pub(super) fn to_sign(authorizer: &Arc<Authorizer>) -> Self {
        Self {
            name: "CertificateSigning",
            subresource: "status",
            verb: "sign",
            authorizer: authorizer.clone(),
        }
    }
}

impl Plugin for SignerPermission {
    fn name(&self) -> &'static str {
        self.name
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Validate && review.updates(REQUESTS, self.subresource)
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        request: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let old = review.old.unwrap_or(request);
            if self.subresource == "status" && old["status"] == request["status"] {
                return Ok(());
            }
            let signer = old.text("spec.signerName");
            let whole_domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
            let rights = self.authorizer.rights(&review.request.user).await?;
            let is_allowed = |name: &str| {
                rights.allow(&Attributes {
                    verb: self.verb,
                    group: "certificates.k8s.io",
                    resource: "signers",
                    name,
                    ..Attributes::default()
                })
            };
            if is_allowed(signer) || is_allowed(&whole_domain) {
                return Ok(());
            }
            Err(review.forbid(
                request,
                format!(
                    "user not permitted to {} requests with signerName {signer:?}",
                    self.verb
                ),
            ))
        })
    }
}

/// Refuses a request for an administrator's client certificate.
pub(super) struct SubjectRestriction;

impl Plugin for SubjectRestriction {
    fn name(&self) -> &'static str {
        "CertificateSubjectRestriction"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Validate && review.creates(REQUESTS)
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        request: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            if request.at("spec.signerName") != CLIENT_SIGNER {
                return Ok(());
            }
            let why = match names_administrators(request.text("spec.request")) {
                Some(false) => return Ok(()),
                Some(true) => format!(
                    "use of {CLIENT_SIGNER} signer with {ADMINISTRATORS} group is not allowed"
                ),
                None => "failed to parse CSR".to_owned(),
            };
            Err(review.forbid(request, why))
        })
    }
}

/// None if the request or one of its organisations cannot be read.
fn names_administrators(encoded: &str) -> Option<bool> {
    let text = BASE64_STANDARD.decode(encoded).ok()?;
    let (_, pem) = parse_x509_pem(&text).ok()?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    let organisations = request
        .certification_request_info
        .subject
        .iter_organization();
    let groups: Option<Vec<_>> = organisations.map(|group| group.as_str().ok()).collect();
    Some(groups?.contains(&ADMINISTRATORS))
}
