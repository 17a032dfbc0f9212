//! Building responses: encodings, errors and warnings.

use axum::body::Body;
use axum::http::header::{
    CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WARNING, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::Value;

use super::accept::{self, Encoding};
use super::body::PROTOBUF;
use crate::codec::to_yaml;
use crate::load;
use crate::meta::ApiError;
use crate::schema::protobuf;

/// Beyond this many characters in all, each warning is cut to `SHORT_WARNING`.
const WARNING_BUDGET: usize = 4096;
const SHORT_WARNING: usize = 256;

impl Encoding {
    fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Json | Self::IndentedJson => "application/json",
            Self::Yaml => "application/yaml",
            Self::Protobuf => PROTOBUF,
        })
    }

    pub(super) fn response(self, code: StatusCode, body: impl Into<Body>) -> Response {
        let mut response = Response::new(body.into());
        *response.status_mut() = code;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, self.content_type());
        response
    }

    /// Compact JSON in this encoding.
    pub(super) fn transcode(self, json: Bytes) -> Result<Bytes, ApiError> {
        let value = || {
            serde_json::from_slice::<Value>(&json)
                .map_err(|error| ApiError::Internal(error.to_string()))
        };
        Ok(match self {
            Self::Json => json,
            Self::IndentedJson => format!("{:#}\n", value()?).into(),
            Self::Yaml => to_yaml(&value()?).into(),
            Self::Protobuf => protobuf::encode(&value()?)
                .map_err(ApiError::Internal)?
                .into(),
        })
    }
}

pub(crate) fn json(code: StatusCode, value: &Value) -> Response {
    Encoding::Json.response(code, format!("{value}\n"))
}

/// Marks a response whose body is a `Status` in JSON.
#[derive(Clone)]
pub(super) struct FailureText(pub Bytes);

/// Puts a failure into the encoding that the request asked for. Other responses stay as they are.
pub(crate) async fn encode_failure(
    mut response: Response,
    accept: Option<&HeaderValue>,
) -> Response {
    let Some(FailureText(text)) = response.extensions().get().cloned() else {
        return response;
    };
    let encoding = accept::status_encoding(accept);
    if encoding == Encoding::Json {
        return response;
    }
    Box::pin(load::spend(3 * text.len())).await;
    if let Ok(body) = encoding.transcode(text) {
        *response.body_mut() = body.into();
        let headers = response.headers_mut();
        headers.remove(CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, encoding.content_type());
    }
    response
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.to_status();
        let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let text = Bytes::from(status.to_text() + "\n");
        let mut response = Encoding::Json.response(code, text.clone());
        response.extensions_mut().insert(FailureText(text));
        if let Some(seconds) = status
            .details
            .and_then(|details| details.retry_after_seconds)
        {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

/// Kubernetes' answer, in plain text, for a path outside its built-in groups.
pub(crate) fn page_not_found() -> Response {
    let headers = [
        (CONTENT_TYPE, "text/plain; charset=utf-8"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (StatusCode::NOT_FOUND, headers, "404 page not found\n").into_response()
}

pub(super) fn add_warnings(response: &mut Response, warnings: &[String]) {
    let total: usize = warnings.iter().map(|warning| warning.chars().count()).sum();
    let (each, mut left) = (
        if total > WARNING_BUDGET {
            SHORT_WARNING
        } else {
            WARNING_BUDGET
        },
        WARNING_BUDGET,
    );
    for warning in warnings {
        if left == 0 {
            break;
        }
        let text: String = warning
            .chars()
            .take(each)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        left = left.saturating_sub(text.chars().count());
        let quoted = format!(
            "299 - \"{}\"",
            text.replace('\\', "\\\\").replace('"', "\\\"")
        );
        if let Ok(value) = HeaderValue::from_bytes(quoted.as_bytes()) {
            response.headers_mut().append(WARNING, value);
        }
    }
}
