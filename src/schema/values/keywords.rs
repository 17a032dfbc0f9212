//! The keywords on which Kubernetes and JSON Schema disagree.

use std::sync::OnceLock;

use jsonschema::{Keyword, ValidationError};
use serde_json::Value;

pub(super) const INT64: &str = "x-int64";
pub(super) const RANGE: &str = "x-range";
pub(super) const PATTERN: &str = "x-pattern";
pub(super) const MULTIPLE_OF: &str = "x-multiple-of";

type Compiled = Box<dyn for<'i> Keyword<'i>>;

/// A keyword without a message: the causes find their words in the schema.
struct Predicate<F>(F);

impl<'i, F: Fn(&Value) -> bool + Send + Sync> Keyword<'i> for Predicate<F> {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        if self.0(instance) {
            Ok(())
        } else {
            Err(ValidationError::custom(""))
        }
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        self.0(instance)
    }
}

/// To Kubernetes, a whole number beyond 64 bits is no integer.
pub(super) fn int64() -> Compiled {
    Box::new(Predicate(|value: &Value| {
        value.is_i64()
            || value
                .as_f64()
                .is_none_or(|number| number.abs() < i64::MAX as f64)
    }))
}

/// The least and the greatest number of a format. Without them no number passes.
pub(super) fn range(bounds: &Value) -> Compiled {
    let range = bounds[0].as_f64().zip(bounds[1].as_f64());
    Box::new(Predicate(move |value: &Value| {
        let is_inside = |number| range.is_some_and(|(low, high)| (low..=high).contains(&number));
        value.as_f64().is_none_or(is_inside)
    }))
}

/// A Go pattern. Most of a large schema's patterns never meet a string, so each is compiled when it does.
pub(super) fn pattern(source: &Value) -> Compiled {
    let (source, regex) = (
        source.as_str().unwrap_or_default().to_owned(),
        OnceLock::new(),
    );
    Box::new(Predicate(move |value: &Value| {
        value.as_str().is_none_or(|text| {
            let regex = regex.get_or_init(|| crate::schema::pattern::compile(&source));
            regex.as_ref().is_ok_and(|regex| regex.is_match(text))
        })
    }))
}

/// Divisibility as Kubernetes computes it: an integer meets the factor's whole part, and a quotient of
/// fractions may be a hair above a whole number, but not below.
pub(super) fn multiple_of(factor: &Value) -> Compiled {
    const EXACT_UP_TO: f64 = (1u64 << 53) as f64;
    let factor = factor.as_f64().unwrap_or_default();
    Box::new(Predicate(move |value: &Value| {
        match (value.as_i64(), value.as_f64()) {
            (Some(integer), _) => factor >= 1.0 && integer % factor as i64 == 0,
            (None, Some(number)) => {
                let quotient = if factor < 1.0 {
                    factor.recip() * number
                } else {
                    number / factor
                };
                let whole = quotient.fract() == 0.0
                    || (quotient > 1.0 && quotient.fract() / quotient < 2e-9);
                factor > 0.0 && whole && quotient.abs() < EXACT_UP_TO
            }
            (None, None) => true,
        }
    }))
}
