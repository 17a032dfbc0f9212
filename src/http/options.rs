//! The options of each verb, from the query or the body, checked.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::query::Query;
use crate::lifecycle::{DeleteOptions, Preconditions, Propagation};
use crate::meta::{
    ApiError, FieldError, FieldPath, FieldSelector, LabelSelector, Uid, validate_field_manager,
};
use crate::registry::{
    FieldValidation, ListOptions, Request, Selectors, Snapshot, WatchOptions, WatchStart,
};
use crate::store::Revision;

const DEFAULT_WATCH_TIMEOUT: Duration = Duration::from_secs(45 * 60);
const LONGEST_WATCH: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const MAX_MANAGER_BYTES: usize = 128;
const MATCH: &str = "resourceVersionMatch";

fn check(kind: &str, errors: Vec<FieldError>) -> Result<(), ApiError> {
    if errors.is_empty() {
        Ok(())
    } else {
        Err(ApiError::invalid("meta.k8s.io", kind, "", errors))
    }
}

fn read_dry_run(values: Vec<String>, errors: &mut Vec<FieldError>) -> bool {
    let is_dry = !values.is_empty();
    if values.iter().any(|value| value != "All") {
        errors.push(FieldPath::from("dryRun").not_supported(values, &["All"]));
    }
    is_dry
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writing {
    Create,
    Update,
    Patch,
    Apply,
}

/// Fills in the options that all writes share.
pub(super) fn write(
    writing: Writing,
    query: &Query<'_>,
    user_agent: &str,
    request: &mut Request,
) -> Result<(), ApiError> {
    let (manager, at) = (query.text("fieldManager"), || {
        FieldPath::from("fieldManager")
    });
    let mut errors = validate_field_manager(manager, at);
    match writing {
        Writing::Apply if manager.is_empty() => {
            errors.push(at().required("is required for apply patch"))
        }
        Writing::Patch if query.get("force").is_some() => {
            errors.push(
                FieldPath::from("force").forbidden("may not be specified for non-apply patch"),
            );
        }
        _ => {}
    }
    request.dry_run = read_dry_run(
        query.all("dryRun").map(str::to_owned).collect(),
        &mut errors,
    );
    match query.text("fieldValidation") {
        "" | "Warn" => {}
        "Ignore" => request.validation = FieldValidation::Ignore,
        "Strict" => request.validation = FieldValidation::Strict,
        other => errors.push(
            FieldPath::from("fieldValidation")
                .not_supported(other, &["", "Ignore", "Strict", "Warn"]),
        ),
    }
    request.names_manager = !manager.is_empty();
    request.manager = if manager.is_empty() {
        manager_of(user_agent)
    } else {
        manager.to_owned()
    };
    let kind = match writing {
        Writing::Create => "CreateOptions",
        Writing::Update => "UpdateOptions",
        Writing::Patch | Writing::Apply => "PatchOptions",
    };
    check(kind, errors)
}

/// The name of the program: what precedes the first slash.
fn manager_of(user_agent: &str) -> String {
    let program = user_agent.split('/').next().unwrap_or_default();
    match program
        .chars()
        .filter(|c| !c.is_control())
        .take(MAX_MANAGER_BYTES)
        .collect::<String>()
    {
        name if name.is_empty() => "unknown".to_owned(),
        name => name,
    }
}

/// `DeleteOptions` as the wire has them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Deletion {
    grace_period_seconds: Option<i64>,
    preconditions: Option<Preconditions>,
    pub orphan_dependents: Option<bool>,
    propagation_policy: Option<String>,
    dry_run: Option<Vec<String>>,
}

impl Deletion {
    pub(super) fn from_body(body: &Value) -> Result<Self, ApiError> {
        match body["kind"].as_str() {
            None if body.is_null() => Ok(Self::default()),
            None | Some("" | "DeleteOptions") => Self::deserialize(body)
                .map_err(|error| ApiError::BadRequest(format!("invalid DeleteOptions: {error}"))),
            Some(kind) => Err(ApiError::BadRequest(format!(
                "a {kind} cannot be handled as DeleteOptions"
            ))),
        }
    }

    pub(super) fn from_query(query: &Query<'_>) -> Result<Self, ApiError> {
        let owned = |name: &str| query.get(name).map(str::to_owned);
        Ok(Self {
            grace_period_seconds: query.integer("gracePeriodSeconds")?,
            preconditions: Some(Preconditions {
                uid: owned("uid").map(Uid::from),
                resource_version: owned("resourceVersion"),
            }),
            orphan_dependents: query.flag("orphanDependents"),
            propagation_policy: owned("propagationPolicy"),
            dry_run: Some(query.all("dryRun").map(str::to_owned).collect()),
        })
    }

    pub(super) fn check(self, request: &mut Request) -> Result<DeleteOptions, ApiError> {
        let (at, mut errors) = (FieldPath::from("propagationPolicy"), Vec::new());
        if let (Some(policy), Some(_)) = (&self.propagation_policy, self.orphan_dependents) {
            errors.push(at.invalid(
                policy.as_str(),
                "orphanDependents and deletionPropagation cannot be both set",
            ));
        }
        let propagation = match (self.propagation_policy.as_deref(), self.orphan_dependents) {
            (Some("Orphan"), _) | (None, Some(true)) => Some(Propagation::Orphan),
            (Some("Background"), _) | (None, Some(false)) => Some(Propagation::Background),
            (Some("Foreground"), _) => Some(Propagation::Foreground),
            (None, None) => None,
            (Some(other), _) => {
                errors
                    .push(at.not_supported(other, &["Foreground", "Background", "Orphan", "nil"]));
                None
            }
        };
        request.dry_run |= read_dry_run(self.dry_run.unwrap_or_default(), &mut errors);
        check("DeleteOptions", errors)?;
        let preconditions = self.preconditions.unwrap_or_default();
        Ok(DeleteOptions {
            grace_period: self.grace_period_seconds,
            propagation,
            preconditions,
            by_client: true,
        })
    }
}

/// 0 if the request names none.
pub(super) fn revision(query: &Query<'_>) -> Result<Revision, ApiError> {
    match query.text("resourceVersion") {
        "" => Ok(Revision::ZERO),
        text => text
            .parse::<u64>()
            .map(|number| number.try_into().map_or(Revision::MAX, Revision))
            .map_err(|_| {
                let cause = FieldPath::from("resourceVersion").invalid(
                    text,
                    format!("strconv.ParseUint: parsing {text:?}: invalid syntax"),
                );
                ApiError::BadRequest(format!("invalid resource version: {cause}"))
            }),
    }
}

/// `name` narrows the selection to one object, as the older form of a watch does.
fn selectors(query: &Query<'_>, name: &str) -> Result<Selectors, ApiError> {
    let fields = match name {
        "" => FieldSelector::parse(query.text("fieldSelector"))?,
        _ => {
            let escaped = name
                .replace('\\', "\\\\")
                .replace(',', "\\,")
                .replace('=', "\\=");
            FieldSelector::parse(&format!("metadata.name={escaped}"))?
        }
    };
    Ok(Selectors {
        labels: LabelSelector::parse(query.text("labelSelector"))?,
        fields,
    })
}

pub(super) fn list(query: &Query<'_>) -> Result<ListOptions, ApiError> {
    let selectors = selectors(query, "")?;
    let limit = query
        .integer("limit")?
        .and_then(|limit| usize::try_from(limit).ok())
        .filter(|limit| *limit > 0);
    let (version, matching, token) = (
        query.text("resourceVersion"),
        query.text(MATCH),
        query.text("continue"),
    );
    let (at, mut errors) = (FieldPath::from(MATCH), Vec::new());
    if !matching.is_empty() {
        errors.extend(version.is_empty().then(|| {
            at.forbidden("resourceVersionMatch is forbidden unless resourceVersion is provided")
        }));
        errors.extend(
            (!token.is_empty()).then(|| {
                at.forbidden("resourceVersionMatch is forbidden when continue is provided")
            }),
        );
    }
    match matching {
        "Exact" if version == "0" => errors.push(
            at.forbidden(r#"resourceVersionMatch "exact" is forbidden for resourceVersion "0""#),
        ),
        "" | "Exact" | "NotOlderThan" => {}
        other => errors.push(at.not_supported(other, &["Exact", "NotOlderThan", ""])),
    }
    if query.get("sendInitialEvents").is_some() {
        errors.push(
            FieldPath::from("sendInitialEvents")
                .forbidden("sendInitialEvents is forbidden for list"),
        );
    }
    check("ListOptions", errors)?;
    let snapshot = match (revision(query)?, token) {
        (Revision::ZERO, "") => Snapshot::Latest,
        (Revision::ZERO, token) => Snapshot::Continue(token.to_owned()),
        (revision, "") if matching == "Exact" || (matching.is_empty() && limit.is_some()) => {
            Snapshot::Exact(revision)
        }
        (revision, "") => Snapshot::NotOlderThan(revision),
        _ => {
            return Err(ApiError::BadRequest(
                "specifying resource version is not allowed when using continue".to_owned(),
            ));
        }
    };
    Ok(ListOptions {
        selectors,
        limit,
        snapshot,
    })
}

pub(super) fn watch(query: &Query<'_>, name: &str) -> Result<WatchOptions, ApiError> {
    let selectors = selectors(query, name)?;
    let (matching, initial_events) = (query.text(MATCH), query.flag("sendInitialEvents"));
    let (at, mut errors) = (FieldPath::from(MATCH), Vec::new());
    if initial_events.is_some() && matching != "NotOlderThan" {
        errors.push(
            at.forbidden("sendInitialEvents requires setting resourceVersionMatch to NotOlderThan"),
        );
    }
    if !matching.is_empty() {
        if initial_events.is_none() {
            errors.push(at.forbidden(
                "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
            ));
        }
        errors.extend(
            (matching != "NotOlderThan").then(|| at.not_supported(matching, &["NotOlderThan"])),
        );
        if !query.text("continue").is_empty() {
            errors
                .push(at.forbidden("resourceVersionMatch is forbidden when continue is provided"));
        }
    }
    check("ListOptions", errors)?;
    let bookmarks = query.flag("allowWatchBookmarks") == Some(true);
    let start = match (initial_events, revision(query)?) {
        (Some(true), not_older_than) => WatchStart::State {
            not_older_than,
            closing_bookmark: bookmarks,
        },
        (None, Revision::ZERO) => WatchStart::State {
            not_older_than: Revision::ZERO,
            closing_bookmark: false,
        },
        (Some(false), Revision::ZERO) => WatchStart::Now,
        (_, revision) => WatchStart::After(revision),
    };
    let timeout = match query.integer("timeoutSeconds")?.map(u64::try_from) {
        Some(Ok(seconds @ 1..)) => Duration::from_secs(seconds).min(LONGEST_WATCH),
        _ => DEFAULT_WATCH_TIMEOUT,
    };
    Ok(WatchOptions {
        selectors,
        start,
        bookmarks,
        timeout,
    })
}
