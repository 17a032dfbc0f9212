//! The static token file, in kube-apiserver's format: `token,user,uid,"group1,group2"`.

use std::collections::HashMap;
use std::path::Path;

use super::Error;
use crate::codec::manifests::decode_text;
use crate::registry::User;

pub(super) fn read(path: &Path) -> Result<Vec<(String, User)>, Error> {
    let bytes = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
    decode_text(&bytes)
        .and_then(|text| parse(&text))
        .map_err(|(line, problem)| Error::file(path, format!("line {line}: {problem}")))
}

/// A problem comes with its line, and never quotes it: the line holds a secret.
fn parse(text: &str) -> Result<Vec<(String, User)>, (usize, String)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    let (numbers, lines): (Vec<usize>, Vec<&str>) = lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .unzip();
    let table = lines.join("\n");
    let mut format = csv::ReaderBuilder::new();
    format
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All);
    let records = format.from_reader(table.as_bytes()).into_records();
    let mut users = Vec::new();
    let mut seen = HashMap::new();
    for ((number, line), record) in numbers.into_iter().zip(lines).zip(records) {
        let record = record.map_err(|problem| (number, problem.to_string()))?;
        let (token, user) =
            parse_record(&record, line).map_err(|problem| (number, problem.to_owned()))?;
        if let Some(first) = seen.insert(token.clone(), number) {
            return Err((number, format!("repeats the token of line {first}")));
        }
        users.push((token, user));
    }
    Ok(users)
}

fn parse_record(record: &csv::StringRecord, line: &str) -> Result<(String, User), &'static str> {
    // `csv` accepts any use of quotes, which would give a user a wrong name or a wrong group.
    if line.matches('"').count() % 2 == 1 {
        return Err("a quote is not closed");
    }
    if record.as_slice().matches('"').count() > line.matches("\"\"").count() {
        return Err("a quote must follow its comma directly, and one within a field be doubled");
    }
    let (token, name, uid, groups) = match Vec::from_iter(record)[..] {
        [token, name, uid] => (token, name, uid, ""),
        [token, name, uid, groups] => (token, name, uid, groups),
        [_, _, _, _, ..] => return Err("several groups must be quoted, as in \"one,two\""),
        _ => return Err("expected token,user,uid and optionally \"group1,group2\""),
    };
    if token.is_empty() || name.is_empty() {
        return Err("the token and the user must not be empty");
    }
    let groups = groups.split(',').map(str::trim).filter(|g| !g.is_empty());
    let user = User {
        name: name.to_owned(),
        uid: uid.to_owned(),
        groups: groups.map(String::from).collect(),
        extra: Default::default(),
    };
    Ok((token.to_owned(), user))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_a_user_or_names_its_fault() {
        let cases = [
            ("t,ann,1", "t ann 1 []"),
            ("# note\n\n t , ann , 1 , dev ", r#"t ann 1 ["dev"]"#),
            (r#"t,"a""n",,"dev, ops""#, r#"t a"n  ["dev", "ops"]"#),
            ("t,ann", "1: expected token,user,uid"),
            ("t,ann,1,dev,ops", "1: several groups must be quoted"),
            ("\nt,ann,1,\"dev", "2: a quote is not closed"),
            (r#"t,ann,1, "dev""#, "1: a quote must follow its comma"),
            (",ann,1", "1: the token and the user must not be empty"),
            ("t,ann,1\nt,bob,2", "2: repeats the token of line 1"),
        ];
        for (text, want) in cases {
            let got = match parse(text) {
                Ok(users) => {
                    let (token, user) = &users[0];
                    format!("{token} {} {} {:?}", user.name, user.uid, user.groups)
                }
                Err((line, problem)) => format!("{line}: {problem}"),
            };
            assert!(got.starts_with(want), "{text:?} gave {got:?}");
        }
    }
}
