//! Static types, and when one may stand for another.

use std::fmt;
use std::sync::Arc;

use super::Declared;

#[derive(Clone, Debug)]
pub(crate) enum Type<'s> {
    Dyn,
    /// Not yet known, like the item of `[]`: it becomes whatever it meets.
    Free,
    /// `A` or `B` in a signature.
    Parameter(usize),
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Duration,
    Timestamp,
    /// A type of one of the libraries, by its name.
    Opaque(&'static str),
    List(Arc<Type<'s>>),
    Map(Arc<Type<'s>>, Arc<Type<'s>>),
    Optional(Arc<Type<'s>>),
    /// The type of `int`, or of `type(1)`.
    Of(Arc<Type<'s>>),
    /// An object of a schema. Its name is its place, so no two places have one type.
    Object(Declared<'s>, Arc<str>),
}

pub(super) const URL: &str = "kubernetes.URL";
pub(super) const IP: &str = "net.IP";
pub(super) const CIDR: &str = "net.CIDR";
pub(super) const QUANTITY: &str = "kubernetes.Quantity";
pub(super) const SEMVER: &str = "kubernetes.Semver";
pub(super) const FORMAT: &str = "kubernetes.NamedFormat";
pub(crate) const AUTHORIZER: &str = "kubernetes.authorization.Authorizer";
pub(super) const PATH_CHECK: &str = "kubernetes.authorization.PathCheck";
pub(super) const GROUP_CHECK: &str = "kubernetes.authorization.GroupCheck";
pub(crate) const RESOURCE_CHECK: &str = "kubernetes.authorization.ResourceCheck";
pub(super) const DECISION: &str = "kubernetes.authorization.Decision";
pub(super) const DURATION: &str = "google.protobuf.Duration";
pub(super) const TIMESTAMP: &str = "google.protobuf.Timestamp";

/// As much of a type as the cost estimate needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Class {
    Scalar,
    Text,
    TextList,
    List,
    Map,
    Object,
    Opaque(&'static str),
    Other,
}

/// What the parameters of a signature stand for in one call.
pub(super) type Bindings<'s> = [Type<'s>; 2];

impl<'s> Type<'s> {
    pub(super) fn list(item: Self) -> Self {
        Self::List(Arc::new(item))
    }

    pub(super) fn map(key: Self, value: Self) -> Self {
        Self::Map(Arc::new(key), Arc::new(value))
    }

    pub(crate) fn optional(value: Self) -> Self {
        Self::Optional(Arc::new(value))
    }

    /// The type that an identifier such as `int` names, and that name.
    pub(super) fn named(name: &str) -> Option<(&'static str, Self)> {
        Some(match name {
            "null_type" => ("null_type", Self::Null),
            "bool" => ("bool", Self::Bool),
            "int" => ("int", Self::Int),
            "uint" => ("uint", Self::Uint),
            "double" => ("double", Self::Double),
            "string" => ("string", Self::String),
            "bytes" => ("bytes", Self::Bytes),
            "list" => ("list", Self::list(Self::Dyn)),
            "map" => ("map", Self::map(Self::Dyn, Self::Dyn)),
            "optional_type" => ("optional_type", Self::optional(Self::Dyn)),
            "type" => ("type", Self::Of(Arc::new(Self::Dyn))),
            DURATION => (DURATION, Self::Duration),
            TIMESTAMP => (TIMESTAMP, Self::Timestamp),
            _ => {
                let name = [URL, IP, CIDR, QUANTITY, SEMVER]
                    .into_iter()
                    .find(|known| *known == name)?;
                (name, Self::Opaque(name))
            }
        })
    }

    pub(super) fn is_unknown(&self) -> bool {
        matches!(self, Self::Dyn | Self::Free)
    }

    /// The very same type.
    pub(super) fn is(&self, other: &Type) -> bool {
        self.equals(other, false)
    }

    /// The same type, once what is not yet known in either becomes known.
    pub(super) fn agrees_with(&self, other: &Type) -> bool {
        self.equals(other, true)
    }

    fn equals(&self, other: &Type, free_matches: bool) -> bool {
        match (self, other) {
            (Self::Free, _) | (_, Type::Free) if free_matches => true,
            (Self::List(a), Type::List(b)) | (Self::Optional(a), Type::Optional(b)) => {
                a.equals(b, free_matches)
            }
            (Self::Map(k, v), Type::Map(l, w)) => {
                k.equals(l, free_matches) && v.equals(w, free_matches)
            }
            (Self::Opaque(a), Type::Opaque(b)) => a == b,
            (Self::Object(_, a), Type::Object(_, b)) => a == b,
            _ => std::mem::discriminant::<Type>(self) == std::mem::discriminant(other),
        }
    }

    /// The type that covers both, if either may stand for the other.
    pub(super) fn merge(&self, other: &Self) -> Option<Self> {
        use Type::*;
        Some(match (self, other) {
            (Free, known) | (known, Free) => known.clone(),
            (Dyn, _) | (_, Dyn) => Dyn,
            (Null, nullable @ (Duration | Timestamp | Opaque(_) | Optional(_) | Object(..)))
            | (nullable @ (Duration | Timestamp | Opaque(_) | Optional(_) | Object(..)), Null) => {
                nullable.clone()
            }
            (List(a), List(b)) => Self::list(a.merge(b)?),
            (Optional(a), Optional(b)) => Self::optional(a.merge(b)?),
            (Map(k, v), Map(l, w)) => Self::map(k.merge(l)?, v.merge(w)?),
            _ => return self.is(other).then(|| self.clone()),
        })
    }

    /// Whether this parameter of a signature takes `argument`.
    pub(super) fn accepts(&self, argument: &Self, bindings: &mut Bindings<'s>) -> bool {
        match (self, argument) {
            (Self::Parameter(which), _) => {
                let merged = bindings[*which].merge(argument);
                merged.map(|merged| bindings[*which] = merged).is_some()
            }
            (Self::List(inner) | Self::Optional(inner), Self::Dyn) => {
                inner.accepts(argument, bindings)
            }
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => {
                a.accepts(b, bindings)
            }
            (Self::Map(k, v), Self::Map(l, w)) => k.accepts(l, bindings) && v.accepts(w, bindings),
            _ => self.merge(argument).is_some(),
        }
    }

    pub(super) fn substitute(&self, bindings: &Bindings<'s>) -> Self {
        let inner = |inner: &Self| Arc::new(inner.substitute(bindings));
        match self {
            Self::Parameter(which) => bindings[*which].clone(),
            Self::List(item) => Self::List(inner(item)),
            Self::Optional(value) => Self::Optional(inner(value)),
            Self::Of(value) => Self::Of(inner(value)),
            Self::Map(key, value) => Self::Map(inner(key), inner(value)),
            plain => plain.clone(),
        }
    }

    /// How many types it is made of.
    pub(super) fn parts(&self) -> usize {
        match self {
            Self::List(inner) | Self::Optional(inner) | Self::Of(inner) => 1 + inner.parts(),
            Self::Map(key, value) => 1 + key.parts() + value.parts(),
            _ => 1,
        }
    }

    pub(super) fn class(&self) -> Class {
        use Type::*;
        match self {
            Bool | Int | Uint | Double | Duration | Timestamp => Class::Scalar,
            String | Bytes => Class::Text,
            List(item) if matches!(**item, String | Bytes) => Class::TextList,
            List(_) => Class::List,
            Map(..) => Class::Map,
            Object(..) => Class::Object,
            Opaque(name) => Class::Opaque(name),
            Optional(value) if value.class() == Class::Scalar => Class::Scalar,
            Dyn | Free | Parameter(_) | Null | Optional(_) | Of(_) => Class::Other,
        }
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dyn | Self::Free | Self::Parameter(_) => "dyn",
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Duration => "duration",
            Self::Timestamp => "timestamp",
            Self::Opaque(name) => name,
            Self::Object(_, name) => name,
            Self::List(item) => return write!(f, "list({item})"),
            Self::Map(key, value) => return write!(f, "map({key}, {value})"),
            Self::Optional(value) => return write!(f, "optional_type({value})"),
            Self::Of(value) => return write!(f, "type({value})"),
        })
    }
}
