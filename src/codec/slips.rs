//! Slips of an editor or a clipboard that a parser reports far from their cause, or in words that hide it.

use serde::de::IgnoredAny;

/// The line of a comment in a text that is JSON but for that. YAML would read the comment as part of a key.
pub(super) fn comment_in_json(text: &str) -> Option<(usize, String)> {
    if !text.trim_start().starts_with(['{', '[', '/']) {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let error = values.find_map(Result::err)?;
    let line = text.lines().nth(error.line().checked_sub(1)?)?;
    let rest = line.get(error.column().checked_sub(1)?..)?;
    let is_comment = rest.starts_with("//") || rest.starts_with("/*");
    is_comment.then(|| {
        (
            error.line(),
            "JSON has no comments; remove this one, or write the file as YAML with #".to_owned(),
        )
    })
}

/// The last line up to `failed` that has a tab in its indentation, or an unusual space where YAML needs a plain one.
/// Only a text that has failed is searched, because both are fine within a block of text.
pub(super) fn odd_space(text: &str, failed: usize) -> Option<(usize, String)> {
    let lines = (1..).zip(text.lines()).take(failed);
    let found = lines.filter_map(|(number, line)| {
        let indentation = &line[..line.len() - line.trim_start().len()];
        // The parser stops at a tab, so one on an earlier line was harmless.
        if indentation.contains('\t') && number == failed {
            return Some((
                number,
                "a tab is used for indentation; YAML takes only spaces".to_owned(),
            ));
        }
        let content = line.trim_start().trim_start_matches("- ");
        let is_key = |key: &str| !key.contains(|c: char| c.is_whitespace() || c == '#');
        let after_key = content
            .split_once(':')
            .filter(|(key, _)| is_key(key))
            .map(|(_, rest)| rest);
        let after_mark = after_key
            .or(content.strip_prefix('-'))
            .and_then(|rest| rest.chars().next());
        let space = indentation
            .chars()
            .chain(after_mark)
            .find(|c| c.is_whitespace() && !c.is_ascii())?;
        let name = if space == '\u{a0}' {
            "a no-break space"
        } else {
            "an unusual space"
        };
        Some((
            number,
            format!(
                "{name} (U+{:04X}) stands where YAML needs a plain one",
                space as u32
            ),
        ))
    });
    found.last()
}

/// Why a request's body could not be read, if one of these slips explains `failure`.
pub(crate) fn explain(bytes: &[u8], failure: &str) -> Option<String> {
    let text = std::str::from_utf8(bytes).ok()?;
    let failed = failure
        .split_once("yaml: line ")
        .and_then(|(_, rest)| rest.split(':').next()?.parse().ok());
    let (line, cause) = comment_in_json(text).or_else(|| odd_space(text, failed?))?;
    Some(format!("line {line}: {cause}"))
}
