//! A short digest that is the same in every process, so that it can be stored.

use aws_lc_rs::digest::SHA256;

pub(crate) fn digest(bytes: &[u8]) -> i64 {
    let hash = aws_lc_rs::digest::digest(&SHA256, bytes);
    hash.as_ref()
        .first_chunk()
        .map_or(0, |first| i64::from_be_bytes(*first))
}
