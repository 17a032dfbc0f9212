//! Small pieces of the tools' text.

use crate::meta::is_printable;

/// Its two largest units: `45s`, `3m12s`, `2h5m`, `9d3h`.
pub(crate) fn duration(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
    for ((large, large_unit), (small, small_unit)) in
        units.into_iter().zip(units.into_iter().skip(1))
    {
        match (seconds / large, seconds % large / small) {
            (0, _) => {}
            (whole, 0) => return format!("{whole}{large_unit}"),
            (whole, rest) => return format!("{whole}{large_unit}{rest}{small_unit}"),
        }
    }
    format!("{seconds}s")
}

/// `1 instance`, `2 instances`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Users' text as one line that cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if is_printable(c) {
            line.push(c);
        } else {
            line.extend(c.escape_default());
        }
    }
    line
}

/// A word as a POSIX shell needs it, for commands that the user is meant to paste.
pub(crate) fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "/._-:=@,+".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_shows_its_two_largest_units() {
        let cases = [
            (0, "0s"),
            (59, "59s"),
            (60, "1m"),
            (192, "3m12s"),
            (7501, "2h5m"),
            (90_000, "1d1h"),
        ];
        for (seconds, want) in cases {
            assert_eq!(duration(seconds), want);
        }
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("é\n\u{1b}[2J"), r"é\n\u{1b}[2J");
    }
}
