//! The format library: `format.dns1123Label().validate(name)`.

use super::strings::text_list;
use super::{Function, function, price, taking};
use crate::cel::meter::{Error, Meter, Result};
use crate::cel::value::Val::{self, Format, Str};
use crate::codec::format;
use crate::codec::uri::Uri;
use crate::meta::{NameRule, names};

#[derive(Debug)]
pub(crate) struct NamedFormat {
    pub(in crate::cel) name: &'static str,
    complaints: fn(&str) -> Vec<String>,
}

/// Declares each format, and the function that gives it.
macro_rules! formats {
    ($($name:literal => $complaints:expr,)+) => {
        const FORMATS: &[NamedFormat] = &[$(NamedFormat { name: $name, complaints: $complaints },)+];

        pub(super) const FUNCTIONS: &[Function] = &[
            $(function(concat!("format.", $name), "() format", price::unit, |_, _| named($name).ok_or(Error::NoOverload)),)+
            function("format.named", "(string) optional<format>", price::unit, taking!([Str(name)] => Val::optional(named(name)))),
            function("validate", "format.(string) optional<list<string>>", price::named_format, validate),
        ];
    };
}

formats! {
    "dns1123Label" => names::dns_label,
    "dns1123Subdomain" => names::dns_subdomain,
    "dns1035Label" => names::dns_1035_label,
    "dns1123LabelPrefix" => |text| NameRule::Label.check_prefix(text),
    "dns1123SubdomainPrefix" => |text| NameRule::Subdomain.check_prefix(text),
    "dns1035LabelPrefix" => |text| NameRule::Label1035.check_prefix(text),
    "qualifiedName" => names::qualified_name,
    "labelValue" => names::label_value,
    "uri" => |text| Uri::parse_request(text).err().into_iter().collect(),
    "uuid" => |text| unless_schema_format("uuid", text, "does not match the UUID format"),
    "byte" => |text| unless_schema_format("byte", text, "invalid base64"),
    "date" => |text| unless_schema_format("date", text, "invalid date"),
    "datetime" => |text| unless_schema_format("datetime", text, "invalid datetime"),
}

fn named<'a>(name: &str) -> Option<Val<'a>> {
    FORMATS
        .iter()
        .find(|format| format.name == name)
        .map(Format)
}

fn unless_schema_format(name: &str, text: &str, complaint: &str) -> Vec<String> {
    match format::find(name) {
        Some((_, check)) if check(text) => Vec::new(),
        _ => vec![complaint.to_owned()],
    }
}

fn validate<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let [Format(format), Str(text)] = arguments else {
        return Err(Error::NoOverload);
    };
    meter.tick(text.len())?;
    let complaints = Some((format.complaints)(text)).filter(|complaints| !complaints.is_empty());
    Ok(Val::optional(
        complaints
            .map(|complaints| text_list(complaints, meter))
            .transpose()?,
    ))
}
