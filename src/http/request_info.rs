//! The one description of a request, which authorization, the limits, dispatch, metrics and the test log share.

use axum::http::Method;
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;

use super::authenticate::is_public;
use super::query::Query;
use crate::access::Attributes;
use crate::meta::{ApiError, GroupResource, names};

/// Parsed once, as the request arrives. Routes find it in the extensions, as an `Arc`.
pub(crate) struct RequestInfo {
    /// `Other` if there is no target.
    pub verb: Verb,
    /// None for a path that names no resource, such as `/metrics`.
    pub target: Option<Target>,
    /// A read of health or the version, which needs no right and counts against no limit.
    pub is_public: bool,
}

impl RequestInfo {
    pub(crate) fn parse(head: &Parts) -> Self {
        let target = Target::parse(head.uri.path());
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        Self {
            verb: target
                .as_ref()
                .map_or(Verb::Other, |target| target.verb(head)),
            target,
            is_public: is_read && is_public(head.uri.path()),
        }
    }

    /// The request as roles and the audit policy see it. `method` is in lower case.
    pub(super) fn attributes<'a>(&'a self, method: &'a str, path: &'a str) -> Attributes<'a> {
        let Some(target) = &self.target else {
            return Attributes::on_path(method, path);
        };
        Attributes {
            verb: match self.verb {
                Verb::Other => method,
                verb => verb.as_str(),
            },
            group: &target.group,
            resource: &target.plural,
            subresource: &target.subresource,
            // A role within a namespace can grant rights to the Namespace itself.
            namespace: if target.resource().is_namespaces() {
                &target.name
            } else {
                &target.namespace
            },
            name: &target.name,
            path: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    Other,
}

impl Verb {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Other => "other",
        }
    }
}

/// A part that the path does not have is empty.
#[derive(Debug, PartialEq)]
pub(crate) struct Target {
    pub group: String,
    pub version: String,
    pub plural: String,
    pub namespace: String,
    pub name: String,
    pub subresource: String,
    /// Whether the path has the older `/watch/` form.
    is_watch_path: bool,
}

impl Target {
    fn parse(path: &str) -> Option<Self> {
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (is_watch_path, rest) = match rest {
            ["watch", rest @ ..] if !rest.is_empty() => (true, rest),
            _ => (false, rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] if group.is_empty() => ("", rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let (plural, name, subresource) = match *rest {
            [plural] => (plural, "", ""),
            [plural, name] => (plural, name, ""),
            [plural, name, subresource] => (plural, name, subresource),
            _ => return None,
        };
        // A dot in the plural would pass for the start of the group.
        if segments.contains(&"") || plural.contains('.') {
            return None;
        }
        let decoded = |segment: &str| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        Some(Self {
            group: group.to_owned(),
            version: version.to_owned(),
            plural: plural.to_owned(),
            namespace: decoded(namespace),
            name: decoded(name),
            subresource: subresource.to_owned(),
            is_watch_path,
        })
    }

    pub(crate) fn resource(&self) -> GroupResource {
        GroupResource::new(&self.group, &self.plural)
    }

    fn verb(&self, head: &Parts) -> Verb {
        let asks_to_watch = || Query::parse(head.uri.query()).flag("watch") == Some(true);
        match (&head.method, self.name.is_empty()) {
            (&Method::GET, _) if self.is_watch_path => Verb::Watch,
            (&Method::GET, true) if asks_to_watch() => Verb::Watch,
            _ if self.is_watch_path => Verb::Other,
            (&Method::GET | &Method::HEAD, true) => Verb::List,
            (&Method::GET | &Method::HEAD, false) => Verb::Get,
            (&Method::POST, _) => Verb::Create,
            (&Method::PUT, _) => Verb::Update,
            (&Method::PATCH, _) => Verb::Patch,
            (&Method::DELETE, true) => Verb::DeleteCollection,
            (&Method::DELETE, false) => Verb::Delete,
            _ => Verb::Other,
        }
    }

    /// Refuses names that no object can have.
    pub(crate) fn check_names(&self) -> Result<(), ApiError> {
        for (what, text) in [("Namespace", &self.namespace), ("Name", &self.name)] {
            let mut faults = names::path_segment(text);
            faults.extend(
                text.contains('\0')
                    .then(|| "may not contain a NUL".to_owned()),
            );
            if !faults.is_empty() {
                return Err(ApiError::BadRequest(format!(
                    "{what} parameter invalid: {text:?}: {}",
                    faults.join(";")
                )));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_names_a_namespace_a_type_an_object_and_a_subresource() {
        let cases = [
            ("/api/v1/namespaces", Some(["", "namespaces", "", ""])),
            ("/api/v1/namespaces/a", Some(["", "namespaces", "a", ""])),
            (
                "/api/v1/namespaces/a/finalize",
                Some(["", "namespaces", "a", "finalize"]),
            ),
            ("/api/v1/namespaces/a/pods/", Some(["a", "pods", "", ""])),
            (
                "/apis/g/v1/namespaces/a/status",
                Some(["a", "status", "", ""]),
            ),
            (
                "/apis/g/v1/watch/namespaces/a/widgets/w",
                Some(["a", "widgets", "w", ""]),
            ),
            (
                "/apis/g/v1/roles/a%3Ab/status",
                Some(["", "roles", "a:b", "status"]),
            ),
            ("/apis/g/v1/namespaces//widgets", None),
            ("/api/v1/widgets.example.com", None),
            ("/apis/g/v1/widgets/w/status/more", None),
            ("/apis/g/v1", None),
        ];
        for (path, want) in cases {
            let target = Target::parse(path);
            let got = target
                .as_ref()
                .map(|t| [&*t.namespace, &*t.plural, &*t.name, &*t.subresource]);
            assert_eq!(got, want, "{path}");
        }
    }
}
