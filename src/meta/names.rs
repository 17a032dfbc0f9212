//! The forms that names may take. Each check returns its complaints, none if the name is good.

const LABEL_FORM: &str = "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and end with an alphanumeric character (e.g. 'my-name',  or '123-abc', regex used for validation is '[a-z0-9]([-a-z0-9]*[a-z0-9])?')";
const LABEL_1035_FORM: &str = "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic character, and end with an alphanumeric character (e.g. 'my-name',  or 'abc-123', regex used for validation is '[a-z]([-a-z0-9]*[a-z0-9])?')";
const SUBDOMAIN_FORM: &str = r"a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must start and end with an alphanumeric character (e.g. 'example.com', regex used for validation is '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";
const QUALIFIED_FORM: &str = "must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric character (e.g. 'MyName',  or 'my.name',  or '123-abc', regex used for validation is '([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]')";
const VALUE_FORM: &str = "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric character (e.g. 'MyValue',  or 'my_value',  or '12345', regex used for validation is '(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?')";

/// What a kind allows as `metadata.name`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NameRule {
    Subdomain,
    Label,
    Label1035,
    PathSegment,
}

impl NameRule {
    pub(crate) fn check(self, name: &str) -> Vec<String> {
        match self {
            Self::Subdomain => dns_subdomain(name),
            Self::Label => dns_label(name),
            Self::Label1035 => dns_1035_label(name),
            Self::PathSegment => path_segment(name),
        }
    }

    /// Checks a `generateName`, which characters will follow.
    pub(crate) fn check_prefix(self, prefix: &str) -> Vec<String> {
        if self == Self::PathSegment {
            return self.check(&format!("{prefix}a"));
        }
        match prefix.strip_suffix('-').filter(|stem| !stem.is_empty()) {
            // Kubernetes overlooks the character before the dash, too.
            Some(stem) => {
                let mut rest = stem.chars();
                rest.next_back();
                self.check(&format!("{}a", rest.as_str()))
            }
            None => self.check(prefix),
        }
    }
}

pub(crate) fn dns_label(name: &str) -> Vec<String> {
    let form = if is_subdomain(name) {
        "must not contain dots"
    } else {
        LABEL_FORM
    };
    complaints(name, 63, is_label(name), form)
}

pub(crate) fn dns_1035_label(name: &str) -> Vec<String> {
    let well_formed = is_label(name) && name.starts_with(|c: char| c.is_ascii_lowercase());
    complaints(name, 63, well_formed, LABEL_1035_FORM)
}

pub(crate) fn dns_subdomain(name: &str) -> Vec<String> {
    complaints(name, 253, is_subdomain(name), SUBDOMAIN_FORM)
}

pub(crate) fn label_value(value: &str) -> Vec<String> {
    complaints(value, 63, value.is_empty() || is_word(value), VALUE_FORM)
}

/// A key of a label or an annotation, or a finalizer: `[prefix/]name`.
pub(crate) fn qualified_name(text: &str) -> Vec<String> {
    let (mut found, name) = match text.split_once('/') {
        None => (Vec::new(), text),
        Some((_, name)) if name.contains('/') => {
            return vec![format!(
                "a qualified name {QUALIFIED_FORM} with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')"
            )];
        }
        Some(("", name)) => (vec!["prefix part must be non-empty".to_owned()], name),
        Some((prefix, name)) => (of_part("prefix", dns_subdomain(prefix)).collect(), name),
    };
    if name.is_empty() {
        found.push("name part must be non-empty".to_owned());
    }
    found.extend(of_part(
        "name",
        complaints(name, 63, is_word(name), QUALIFIED_FORM),
    ));
    found
}

/// Anything that can stand between two slashes of a URL.
pub(crate) fn path_segment(name: &str) -> Vec<String> {
    if matches!(name, "." | "..") {
        return vec![format!("may not be '{name}'")];
    }
    let found = ['/', '%'].into_iter().filter(|c| name.contains(*c));
    // PostgreSQL cannot store one.
    let nul = name
        .contains('\0')
        .then(|| "may not contain a NUL".to_owned());
    found
        .map(|c| format!("may not contain '{c}'"))
        .chain(nul)
        .collect()
}

fn of_part(part: &str, complaints: Vec<String>) -> impl Iterator<Item = String> {
    complaints
        .into_iter()
        .map(move |complaint| format!("{part} part {complaint}"))
}

fn complaints(text: &str, limit: usize, well_formed: bool, form: &str) -> Vec<String> {
    let mut found = Vec::new();
    if text.len() > limit {
        found.push(format!("must be no more than {limit} characters"));
    }
    if !well_formed {
        found.push(form.to_owned());
    }
    found
}

fn is_label(text: &str) -> bool {
    is_made_of(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit(), b"-")
}

fn is_subdomain(text: &str) -> bool {
    text.split('.').all(is_label)
}

fn is_word(text: &str) -> bool {
    is_made_of(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// Whether the text is letters, with `joints` allowed everywhere but at its ends.
fn is_made_of(text: &str, is_letter: impl Fn(&u8) -> bool, joints: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&is_letter)
        && bytes.last().is_some_and(&is_letter)
        && bytes.iter().all(|b| is_letter(b) || joints.contains(b))
}

#[cfg(test)]
mod tests {
    use super::NameRule::*;
    use super::*;

    #[test]
    fn each_rule_has_its_own_alphabet_and_length() {
        let long = "a".repeat(64);
        let cases = [
            (Subdomain, "1.a-b", vec![]),
            (Subdomain, &long, vec![]),
            (Subdomain, "a..b", vec![SUBDOMAIN_FORM]),
            (Subdomain, "", vec![SUBDOMAIN_FORM]),
            (Label, "a.b", vec!["must not contain dots"]),
            (Label, "a-", vec![LABEL_FORM]),
            (Label, &long, vec!["must be no more than 63 characters"]),
            (Label1035, "1a", vec![LABEL_1035_FORM]),
            (PathSegment, "system:Admin é", vec![]),
            (PathSegment, "..", vec!["may not be '..'"]),
            (PathSegment, "a/b", vec!["may not contain '/'"]),
        ];
        for (rule, name, want) in cases {
            assert_eq!(rule.check(name), want, "{rule:?} {name}");
        }
    }

    #[test]
    fn a_prefix_may_end_in_a_dash() {
        for (prefix, good) in [("job-", true), ("-", false), ("a.", false), ("Job-", false)] {
            assert_eq!(Subdomain.check_prefix(prefix).is_empty(), good, "{prefix}");
        }
    }

    #[test]
    fn a_qualified_name_says_which_part_is_wrong() {
        assert!(qualified_name("example.com/A_b.c").is_empty());
        for (name, start) in [
            ("/a", "prefix part must be non-empty"),
            ("A/a", "prefix part a lowercase"),
            ("a/", "name part must be non-empty"),
            ("a b", "name part must consist"),
            ("a/b/c", "a qualified name must"),
        ] {
            assert!(qualified_name(name)[0].starts_with(start), "{name}");
        }
    }
}
