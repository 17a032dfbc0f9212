//! The order of API versions.

use std::cmp::{Ordering, Reverse};

/// The preferred version comes first: stable before beta before alpha, higher numbers first, and names of any
/// other form last, alphabetically.
pub(crate) fn compare_versions(left: &str, right: &str) -> Ordering {
    (Reverse(rank(left)), left).cmp(&(Reverse(rank(right)), right))
}

fn rank(version: &str) -> Option<(u8, u64, u64)> {
    let number = |text: &str| {
        text.parse()
            .ok()
            .filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let rest = version.strip_prefix('v')?;
    match (rest.split_once("alpha"), rest.split_once("beta")) {
        (Some((major, minor)), _) => Some((0, number(major)?, number(minor)?)),
        (_, Some((major, minor))) => Some((1, number(major)?, number(minor)?)),
        _ => Some((2, number(rest)?, 0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_by_stability_then_by_number() {
        let want = [
            "v10",
            "v2",
            "v1",
            "v11beta2",
            "v3beta10",
            "v3beta1",
            "v12alpha1",
            "foo1",
            "foo10",
            "v1beta",
        ];
        let mut got = want;
        got.reverse();
        got.sort_by(|a, b| compare_versions(a, b));
        assert_eq!(got, want);
    }
}
