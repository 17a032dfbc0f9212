//! ComponentStatus: the health of the parts of a control plane, under the names that clients look for.

use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};

use super::accept::{self, Shape};
use super::request_info::Verb;
use super::resources::Call;
use crate::meta::ApiError;
use crate::registry::read::table::Printer;

const KIND: &str = "ComponentStatus";

impl Call<'_> {
    /// The database stands for etcd. There is no scheduler to report on.
    pub(super) async fn component_statuses(&self) -> Result<Response, ApiError> {
        if !matches!(self.verb, Verb::Get | Verb::List) {
            return Err(ApiError::MethodNotAllowed);
        }
        let format = accept::negotiate(self.headers, &self.query)?;
        self.request
            .warn([format!("v1 {KIND} is deprecated in v1.19+")]);
        let registry = self.registry();
        let health = [
            ("controller-manager", registry.store.is_live()),
            ("etcd-0", registry.store.is_readable().await),
        ];
        let wanted = &*self.target.name;
        let mut items: Vec<_> = health
            .into_iter()
            .filter(|(name, _)| wanted.is_empty() || wanted == *name)
            .map(|(name, is_healthy)| describe(name, is_healthy))
            .collect();
        if items.is_empty() {
            return Err(ApiError::NotFound(self.target.resource().key("", wanted)));
        }
        let answer = if matches!(format.shape, Shape::Table(_)) {
            let printer = Printer::for_builtin("", KIND, registry.catalog.features().version);
            let row = |item: &Value| json!({"cells": printer.cells(item, registry.clock.now()), "object": item});
            json!({
                "apiVersion": format.meta_version, "kind": "Table", "metadata": {},
                "columnDefinitions": printer.columns(), "rows": Value::from_iter(items.iter().map(row)),
            })
        } else if self.verb == Verb::Get {
            items.remove(0)
        } else {
            json!({"apiVersion": "v1", "kind": "ComponentStatusList", "metadata": {}, "items": items})
        };
        let body = format.encoding.transcode(answer.to_string().into())?;
        Ok(format.encoding.response(StatusCode::OK, body))
    }
}

fn describe(name: &str, is_healthy: bool) -> Value {
    let condition = if is_healthy {
        json!({"type": "Healthy", "status": "True", "message": "ok"})
    } else {
        json!({"type": "Healthy", "status": "False", "error": "see /readyz?verbose"})
    };
    json!({"apiVersion": "v1", "kind": KIND, "metadata": {"name": name}, "conditions": [condition]})
}
