//! The read-only questions of the tools and the page, from their parameters to their JSON.
//!
//! The server answers them from its store. The commands and `crdlite ui` answer them from another cluster.

use serde_json::{Value, json};

use super::query::Query;
use crate::admin::names::find_type;
use crate::admin::overview::{self, Wanted};
use crate::admin::source::Source;
use crate::admin::{Name, content, preview, relatives, why};
use crate::lifecycle::Propagation;
use crate::meta::{ApiError, ObjectKey};

/// Each has a route under `/crdlite/v1/`.
pub(crate) const QUESTIONS: [&str; 8] = [
    "why",
    "causes",
    "blockers",
    "preview",
    "types",
    "objects",
    "object",
    "relatives",
];
const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 10_000;

/// The answer has a member `unread` if it may be incomplete.
pub(crate) async fn answer(
    source: &mut impl Source,
    question: &str,
    query: &str,
) -> Result<Value, ApiError> {
    let answer = Box::pin(ask(source, question, &Query::parse(Some(query)))).await;
    let unread = source.take_unread();
    let mut answer = answer?;
    if !unread.is_empty() {
        answer["unread"] = json!(unread);
    }
    Ok(answer)
}

async fn ask(
    source: &mut impl Source,
    question: &str,
    query: &Query<'_>,
) -> Result<Value, ApiError> {
    let names_object = query.get("resource").or(query.get("name")).is_some();
    Ok(match question {
        "types" => json!({"items": overview::type_counts(source).await?}),
        "causes" => json!(why::causes(source, wanted(query)?.namespace).await?),
        "why" if !names_object => json!(overview::terminating(source, &wanted(query)?).await?),
        "objects" => {
            let mut wanted = wanted(query)?;
            let mut resource = None;
            if let Some(spelling) = query.get("resource").filter(|text| !text.is_empty()) {
                let known = find_type(source.types(), spelling)?;
                wanted.namespace = wanted.namespace.filter(|_| known.namespaced);
                resource = Some(known.resource);
            }
            json!(overview::objects(source, resource.as_ref(), &wanted).await?)
        }
        "why" => {
            let key = object(source, query).await?;
            json!(why::why(source, &key).await?)
        }
        "blockers" => {
            let key = object(source, query).await?;
            json!(overview::root_blockers(source, &key, &wanted(query)?).await?)
        }
        "preview" => {
            let propagation = cascade(query)?;
            let key = object(source, query).await?;
            json!(preview::preview(source, &key, propagation, limit(query)?).await?)
        }
        "object" => {
            let key = object(source, query).await?;
            json!(content::content(source, &key).await?)
        }
        "relatives" => {
            let key = object(source, query).await?;
            json!(relatives::relatives(source, &key).await?)
        }
        _ => return Err(ApiError::NoRoute),
    })
}

/// The key of the object that the parameters name, if the user may read it.
async fn object(source: &mut impl Source, query: &Query<'_>) -> Result<ObjectKey, ApiError> {
    let key = name_in(query).key_among(source.types())?;
    source.require_readable(&key).await?;
    Ok(key)
}

pub(super) fn name_in(query: &Query<'_>) -> Name {
    let [resource, namespace, name] =
        ["resource", "namespace", "name"].map(|field| query.text(field).to_owned());
    Name {
        resource,
        namespace,
        name,
    }
}

fn wanted<'a>(query: &'a Query<'_>) -> Result<Wanted<'a>, ApiError> {
    let fields = ["namespace", "contains", "continue"];
    if let Some(field) = fields.iter().find(|field| query.text(field).contains('\0')) {
        return Err(ApiError::BadRequest(format!("{field} has a NUL in it")));
    }
    Ok(Wanted {
        namespace: query.get("namespace").filter(|name| !name.is_empty()),
        text: query.text("contains").to_lowercase(),
        token: query.get("continue"),
        limit: limit(query)?,
    })
}

fn cascade(query: &Query<'_>) -> Result<Option<Propagation>, ApiError> {
    match query.text("cascade").to_ascii_lowercase().as_str() {
        "" => Ok(None),
        "background" => Ok(Some(Propagation::Background)),
        "foreground" => Ok(Some(Propagation::Foreground)),
        "orphan" => Ok(Some(Propagation::Orphan)),
        other => Err(ApiError::BadRequest(format!(
            "cascade must be background, foreground or orphan, not {other:?}"
        ))),
    }
}

pub(super) fn limit(query: &Query<'_>) -> Result<usize, ApiError> {
    match query.integer("limit")?.map(usize::try_from) {
        None | Some(Ok(0)) => Ok(DEFAULT_LIMIT),
        Some(Ok(limit)) => Ok(limit.min(MAX_LIMIT)),
        Some(Err(_)) => Err(ApiError::BadRequest(
            "limit must not be negative".to_owned(),
        )),
    }
}
