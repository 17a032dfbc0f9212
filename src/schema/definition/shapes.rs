//! The fields of a schema and of a version, with the types and names that they have inside Kubernetes.

use Shape::{
    Any, Flag, Float, Integer, List, Map, Optional, Schema, SchemaOrFlag, SchemaOrList, Struct,
    Text,
};

use super::walk::{EMBEDDED, INT_OR_STRING, LIST_TYPE, MAP_KEYS, MAP_TYPE, PRESERVE, RULES};

/// The name in JSON, the name in Go, and the type.
pub(super) type Field = (&'static str, &'static str, Shape);

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    Flag,
    Integer,
    Float,
    Any,
    /// Its zero value is kept.
    Optional(&'static Shape),
    /// With the name of the Go type, as for maps and structs.
    List(&'static str, &'static Shape),
    Map(&'static str, &'static Shape),
    Struct(&'static str, &'static [Field]),
    Schema,
    SchemaOrFlag,
    SchemaOrList,
}

const TEXTS: Shape = List("[]string", &Text);
const SCHEMAS: Shape = List("[]v1.JSONSchemaProps", &Schema);
const NAMED_SCHEMAS: Shape = Map("map[string]v1.JSONSchemaProps", &Schema);

pub(super) const SCHEMA: Shape = Struct("JSONSchemaProps", KEYWORDS);

pub(super) const KEYWORDS: &[Field] = &[
    ("id", "ID", Text),
    ("$schema", "Schema", Text),
    ("$ref", "Ref", Optional(&Text)),
    ("description", "Description", Text),
    ("type", "Type", Text),
    ("nullable", "Nullable", Flag),
    ("format", "Format", Text),
    ("title", "Title", Text),
    ("default", "Default", Any),
    ("maximum", "Maximum", Optional(&Float)),
    ("exclusiveMaximum", "ExclusiveMaximum", Flag),
    ("minimum", "Minimum", Optional(&Float)),
    ("exclusiveMinimum", "ExclusiveMinimum", Flag),
    ("maxLength", "MaxLength", Optional(&Integer)),
    ("minLength", "MinLength", Optional(&Integer)),
    ("pattern", "Pattern", Text),
    ("maxItems", "MaxItems", Optional(&Integer)),
    ("minItems", "MinItems", Optional(&Integer)),
    ("uniqueItems", "UniqueItems", Flag),
    ("multipleOf", "MultipleOf", Optional(&Float)),
    ("enum", "Enum", List("[]v1.JSON", &Any)),
    ("maxProperties", "MaxProperties", Optional(&Integer)),
    ("minProperties", "MinProperties", Optional(&Integer)),
    ("required", "Required", TEXTS),
    ("items", "Items", SchemaOrList),
    ("allOf", "AllOf", SCHEMAS),
    ("oneOf", "OneOf", SCHEMAS),
    ("anyOf", "AnyOf", SCHEMAS),
    ("not", "Not", Schema),
    ("properties", "Properties", NAMED_SCHEMAS),
    ("additionalProperties", "AdditionalProperties", SchemaOrFlag),
    ("patternProperties", "PatternProperties", NAMED_SCHEMAS),
    (
        "dependencies",
        "Dependencies",
        Optional(&Map("v1.JSONSchemaDependencies", &Any)),
    ),
    ("additionalItems", "AdditionalItems", SchemaOrFlag),
    (
        "definitions",
        "Definitions",
        Map("v1.JSONSchemaDefinitions", &Schema),
    ),
    (
        "externalDocs",
        "ExternalDocs",
        Struct("ExternalDocumentation", DOCUMENTATION),
    ),
    ("example", "Example", Any),
    (PRESERVE, "XPreserveUnknownFields", Optional(&Flag)),
    (EMBEDDED, "XEmbeddedResource", Flag),
    (INT_OR_STRING, "XIntOrString", Flag),
    (MAP_KEYS, "XListMapKeys", TEXTS),
    (LIST_TYPE, "XListType", Optional(&Text)),
    (MAP_TYPE, "XMapType", Optional(&Text)),
    (
        RULES,
        "XValidations",
        List("v1.ValidationRules", &Struct("ValidationRule", RULE)),
    ),
];

const DOCUMENTATION: &[Field] = &[("description", "Description", Text), ("url", "URL", Text)];

const RULE: &[Field] = &[
    ("rule", "Rule", Text),
    ("message", "Message", Text),
    ("messageExpression", "MessageExpression", Text),
    ("reason", "Reason", Optional(&Text)),
    ("fieldPath", "FieldPath", Text),
    ("optionalOldSelf", "OptionalOldSelf", Optional(&Flag)),
];

/// Versions are only ever shown, so the names of their types are left out.
pub(super) const VERSIONS: Shape = List("", &Struct("", VERSION));

const VERSION: &[Field] = &[
    ("name", "Name", Text),
    ("served", "Served", Flag),
    ("storage", "Storage", Flag),
    ("deprecated", "Deprecated", Flag),
    ("deprecationWarning", "DeprecationWarning", Optional(&Text)),
    (
        "schema",
        "Schema",
        Struct("", &[("openAPIV3Schema", "OpenAPIV3Schema", Schema)]),
    ),
    ("subresources", "Subresources", Struct("", SUBRESOURCES)),
    (
        "additionalPrinterColumns",
        "AdditionalPrinterColumns",
        List("", &Struct("", COLUMN)),
    ),
    (
        "selectableFields",
        "SelectableFields",
        List("", &Struct("", &[("jsonPath", "JSONPath", Text)])),
    ),
];

const SUBRESOURCES: &[Field] = &[
    ("status", "Status", Struct("", &[])),
    ("scale", "Scale", Struct("", SCALE)),
];

const SCALE: &[Field] = &[
    ("specReplicasPath", "SpecReplicasPath", Text),
    ("statusReplicasPath", "StatusReplicasPath", Text),
    ("labelSelectorPath", "LabelSelectorPath", Optional(&Text)),
];

const COLUMN: &[Field] = &[
    ("name", "Name", Text),
    ("type", "Type", Text),
    ("format", "Format", Text),
    ("description", "Description", Text),
    ("priority", "Priority", Integer),
    ("jsonPath", "JSONPath", Text),
];
