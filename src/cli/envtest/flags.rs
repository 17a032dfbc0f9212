//! The flags of a Go program, most of which mean nothing here.

use std::collections::BTreeMap;

/// Each flag's values, in the order given.
pub(super) struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    pub(super) fn parse(words: impl Iterator<Item = String>) -> Self {
        let mut words = words.peekable();
        let mut flags: BTreeMap<_, Vec<_>> = BTreeMap::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--").or_else(|| word.strip_prefix('-')) else {
                continue;
            };
            let (name, value) = match flag.split_once('=') {
                Some((name, value)) => (name, Some(value.to_owned())),
                None => (flag, words.next_if(|next| !next.starts_with('-'))),
            };
            flags
                .entry(name.to_owned())
                .or_default()
                .push(value.unwrap_or_default());
        }
        Self(flags)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The last value.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)?.pop().filter(|value| !value.is_empty())
    }

    /// The items of a flag that may be repeated, and that may list several with commas.
    pub(super) fn take_list(&mut self, name: &str) -> Vec<String> {
        let values = self.0.remove(name).unwrap_or_default();
        let items = values
            .iter()
            .flat_map(|value| value.split(','))
            .map(str::trim);
        items
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Logs the flags that were not taken. Their values may be secret.
    pub(super) fn log_ignored(self) {
        for flag in self.0.into_keys() {
            tracing::info!(flag, "ignoring a flag");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_follows_an_equals_sign_or_a_space() {
        let cases = [
            ("--port=1", Some("1")),
            ("--port 1 --on", Some("1")),
            ("--on --port=a=b", Some("a=b")),
            (" -port=1 --port=2", Some("2")),
            ("--port --on", None),
            ("--port=", None),
        ];
        for (line, want) in cases {
            let mut flags = Flags::parse(line.split(' ').map(String::from));
            assert_eq!(flags.take("port").as_deref(), want, "{line}");
        }
    }
}
