//! The types of the built-in kinds, field by field. `schemas/README.md` describes their files.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::constraints::Section;
use crate::meta::KubernetesVersion;
use crate::schema::{Additional, ListType, Schema, SchemaType};

struct Package {
    name: &'static str,
    source: &'static str,
    records: OnceLock<BTreeMap<&'static str, Record>>,
}

macro_rules! packages {
    ($($name:literal),* $(,)?) => {
        static PACKAGES: [Package; [$($name),*].len()] = [$(Package {
            name: $name,
            source: include_str!(concat!("../../../schemas/", $name, ".json")),
            records: OnceLock::new(),
        }),*];
    };
}

packages![
    "admissionregistration.v1",
    "apiextensions.v1",
    "apiregistration.v1",
    "apps.v1",
    "authentication.v1",
    "authorization.v1",
    "autoscaling.v1",
    "autoscaling.v2",
    "batch.v1",
    "certificates.v1",
    "coordination.v1",
    "core.v1",
    "discovery.v1",
    "events.v1",
    "flowcontrol.v1",
    "meta.v1",
    "networking.v1",
    "node.v1",
    "policy.v1",
    "rbac.v1",
    "resource.v1",
    "scheduling.v1",
    "storage.v1",
    "storagemigration.v1",
    "storagemigration.v1alpha1",
    "storagemigration.v1beta1",
];

/// The types that later versions of Kubernetes have added, and the fields that they have added to older ones.
static LATER: LazyLock<BTreeMap<&str, &RawValue>> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../schemas/later.json"))
        .expect("the embedded additions are well formed")
});

impl Package {
    fn records(&self) -> &BTreeMap<&'static str, Record> {
        self.records.get_or_init(|| {
            let own: BTreeMap<&str, &RawValue> =
                serde_json::from_str(self.source).expect("an embedded package is well formed");
            let added = LATER.iter().filter_map(|(full_name, source)| {
                let name = full_name.strip_prefix(self.name)?.strip_prefix('.')?;
                Some((name, *source))
            });
            let mut sources = BTreeMap::<_, Vec<_>>::new();
            for (name, source) in own.into_iter().chain(added) {
                sources.entry(name).or_default().push(source);
            }
            let record = |name, sources| Record {
                package: self.name,
                name,
                sources,
                layout: OnceLock::new(),
                schema: OnceLock::new(),
                section: OnceLock::new(),
            };
            sources
                .into_iter()
                .map(|(name, source)| (name, record(name, source)))
                .collect()
        })
    }
}

/// A type with named fields, such as `Container` of `core.v1`.
pub(crate) struct Record {
    pub package: &'static str,
    pub name: &'static str,
    /// Each gives some of the fields.
    sources: Vec<&'static RawValue>,
    layout: OnceLock<Layout>,
    schema: OnceLock<Arc<Schema>>,
    section: OnceLock<Option<&'static Section>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layout {
    map_type: Option<&'static str>,
    #[serde(borrow)]
    fields: BTreeMap<&'static str, Field>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Field {
    #[serde(rename = "type")]
    pub holds: Type,
    pub proto: Vec<u32>,
    pub pointer: bool,
    pub always: bool,
    pub go_type: Option<&'static str>,
    pub required: bool,
    #[serde(rename = "enum")]
    pub allowed_values: Vec<&'static str>,
    pub default: Option<Value>,
    pub list_type: Option<ListType>,
    pub list_map_keys: Vec<&'static str>,
    pub map_type: Option<&'static str>,
    pub patch_strategy: Option<&'static str>,
    pub merge_key: Option<&'static str>,
    /// The first version that has it.
    pub since: KubernetesVersion,
}

#[derive(Default, Deserialize)]
#[serde(try_from = "&str")]
pub(crate) enum Type {
    #[default]
    String,
    Bool,
    Int32,
    Int64,
    Float64,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    Json,
    List(Box<Type>),
    Map(Box<Type>),
    Record(&'static Record),
}

impl TryFrom<&str> for Type {
    type Error = String;

    fn try_from(text: &str) -> Result<Self, String> {
        if let Some(item) = text.strip_prefix("[]") {
            return Ok(Self::List(Box::new(item.try_into()?)));
        }
        if let Some(value) = text.strip_prefix("{}") {
            return Ok(Self::Map(Box::new(value.try_into()?)));
        }
        Ok(match text {
            "string" => Self::String,
            "bool" => Self::Bool,
            "int32" => Self::Int32,
            "int64" => Self::Int64,
            "float64" => Self::Float64,
            "bytes" => Self::Bytes,
            "time" => Self::Time,
            "microTime" => Self::MicroTime,
            "quantity" => Self::Quantity,
            "intOrString" => Self::IntOrString,
            "json" => Self::Json,
            _ => Self::Record(Record::find(text).ok_or_else(|| format!("no type {text}"))?),
        })
    }
}

impl Record {
    pub(super) fn find(full_name: &str) -> Option<&'static Self> {
        let (package, name) = full_name.rsplit_once('.')?;
        let package = PACKAGES.iter().find(|known| known.name == package)?;
        package.records().get(name)
    }

    /// A type that the code names, such as `meta.v1.ObjectMeta`.
    pub(crate) fn known(full_name: &'static str) -> &'static Self {
        Self::find(full_name).expect("the type is embedded")
    }

    /// The type of a built-in kind, stored or not. Every group has `DeleteOptions`.
    pub(crate) fn of_kind(group: &str, version: &str, kind: &str) -> Option<&'static Self> {
        let found = match (group.split('.').next().unwrap_or_default(), kind) {
            (_, "DeleteOptions") => Self::find("meta.v1.DeleteOptions"),
            ("", _) => Self::find(&format!("core.{version}.{kind}")),
            (package, _) => Self::find(&format!("{package}.{version}.{kind}")),
        };
        let is_enveloped = |field: &Field| field.proto.is_empty();
        found.filter(|record| record.fields().get("kind").is_some_and(is_enveloped))
    }

    fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| {
            let mut whole = Layout::default();
            for source in &self.sources {
                let part: Layout =
                    serde_json::from_str(source.get()).expect("an embedded type is well formed");
                whole.map_type = whole.map_type.or(part.map_type);
                whole.fields.extend(part.fields);
            }
            whole
        })
    }

    pub(crate) fn fields(&self) -> &BTreeMap<&'static str, Field> {
        &self.layout().fields
    }

    /// The field at a path such as `spec.containers[0].image`.
    pub(crate) fn field_at(&self, path: &str) -> Option<&Field> {
        let (step, rest) = path.split_once('.').unwrap_or((path, ""));
        let field = self.fields().get(step.split('[').next()?)?;
        match &field.holds {
            _ if rest.is_empty() => Some(field),
            // A key may have dots in it, so this finds only the values' own fields.
            Type::Map(value) => value
                .constrained_record()?
                .field_at(rest.rsplit('.').next()?),
            holds => holds.constrained_record()?.field_at(rest),
        }
    }

    /// Its rules, if it has any.
    pub(super) fn section(&self) -> Option<&'static Section> {
        *self
            .section
            .get_or_init(|| Section::named(&format!("{self:?}")))
    }

    /// The type of a field that holds objects, and the type of those objects.
    pub(super) fn nested(&self, field: &str) -> Option<(&Type, &'static Self)> {
        let holds = &self.fields().get(field)?.holds;
        Some((holds, holds.constrained_record()?))
    }

    pub(crate) fn map_type(&self) -> Option<&'static str> {
        self.layout().map_type
    }

    /// Whether its JSON is one of its fields alone: "a schema or something else" inside a CRD.
    pub(crate) fn is_union(&self) -> bool {
        self.name.starts_with("JSONSchemaPropsOr")
    }

    /// The schema inside a CRD is recursive, and is checked where CRDs are.
    pub(super) fn is_opaque(&self) -> bool {
        self.name == "JSONSchemaProps"
    }

    pub(crate) fn schema(&'static self) -> Arc<Schema> {
        let build = || {
            let mut schema = of_kind(SchemaType::Object);
            if self.is_opaque() {
                schema.preserve_unknown_fields = true;
                return Arc::new(schema);
            }
            schema.record = Some(self);
            schema.map_type = self.map_type().map(str::to_owned);
            let properties = self.fields().iter();
            schema.properties = properties
                .map(|(name, field)| ((*name).to_owned(), field.schema()))
                .collect();
            Arc::new(schema)
        };
        self.schema.get_or_init(build).clone()
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.package, self.name)
    }
}

impl Field {
    /// Whether JSON leaves the field out when it holds `value`.
    pub(crate) fn omits(&self, value: &Value) -> bool {
        let is_empty = match (&self.holds, value) {
            (_, Value::Null) => true,
            (Type::List(_), Value::Array(items)) => items.is_empty(),
            (Type::Map(_), Value::Object(entries)) => entries.is_empty(),
            _ if self.pointer => false,
            (_, Value::String(text)) => text.is_empty(),
            (_, Value::Bool(flag)) => !flag,
            (_, Value::Number(number)) => number.as_f64() == Some(0.0),
            _ => false,
        };
        is_empty && !self.always
    }

    fn schema(&self) -> Arc<Schema> {
        let mut shared = self.holds.schema();
        let has_markers = self.default.is_some()
            || self.list_type.is_some()
            || self.map_type.or(self.patch_strategy).is_some();
        if has_markers {
            let own = Arc::make_mut(&mut shared);
            own.default.clone_from(&self.default);
            own.list_type = self.list_type;
            own.list_map_keys = self.list_map_keys.iter().map(|&key| key.into()).collect();
            own.map_type = self.map_type.map(str::to_owned).or(own.map_type.take());
            own.patch_strategy = self.patch_strategy.map(str::to_owned);
            own.patch_merge_key = self.merge_key.map(str::to_owned);
        }
        shared
    }
}

impl Type {
    /// The type of the value, or of its items. Metadata is left out: it has checks of its own.
    pub(super) fn constrained_record(&self) -> Option<&'static Record> {
        match self {
            Self::Record(record) if record.name != "ObjectMeta" => Some(record),
            Self::List(item) | Self::Map(item) => item.constrained_record(),
            _ => None,
        }
    }

    fn schema(&self) -> Arc<Schema> {
        // Most fields are strings, and share one node.
        static TEXT: OnceLock<Arc<Schema>> = OnceLock::new();
        Arc::new(match self {
            Self::Record(record) => return record.schema(),
            Self::String | Self::Bytes | Self::Time | Self::MicroTime => {
                let build = || Arc::new(of_kind(SchemaType::String));
                return TEXT.get_or_init(build).clone();
            }
            Self::Bool => of_kind(SchemaType::Boolean),
            Self::Int32 | Self::Int64 => of_kind(SchemaType::Integer),
            Self::Float64 => of_kind(SchemaType::Number),
            Self::Quantity => of_kind(SchemaType::Any),
            Self::IntOrString => Schema {
                int_or_string: true,
                ..Schema::default()
            },
            Self::Json => Schema {
                preserve_unknown_fields: true,
                ..Schema::default()
            },
            Self::List(item) => Schema {
                items: Some(item.schema()),
                ..of_kind(SchemaType::Array)
            },
            Self::Map(value) => Schema {
                additional_properties: Some(Additional::Schema(value.schema())),
                ..of_kind(SchemaType::Object)
            },
        })
    }
}

fn of_kind(kind: SchemaType) -> Schema {
    Schema {
        kind,
        ..Schema::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_embedded_type_parses_and_numbers_its_fields_once() {
        for record in PACKAGES.iter().flat_map(|p| p.records().values()) {
            let routes = record.fields().values().map(|field| &field.proto);
            let mut routes: Vec<_> = routes.filter(|route| !route.is_empty()).collect();
            let count = routes.len();
            routes.sort();
            routes.dedup();
            assert_eq!(routes.len(), count, "{record:?}");
        }
    }

    #[test]
    fn only_kinds_are_found_by_kind() {
        let cases = [
            ("", "v1", "Pod", true),
            ("rbac.authorization.k8s.io", "v1", "Role", true),
            ("example.com", "v9", "DeleteOptions", true),
            ("", "v1", "PodSpec", false),
            ("", "v1", "ObjectReference", false),
            ("apps", "v2", "Deployment", false),
        ];
        for (group, version, kind, found) in cases {
            let record = Record::of_kind(group, version, kind);
            assert_eq!(record.is_some(), found, "{kind}");
        }
    }
}
