//! Small random changes to bytes, texts and JSON.

use fastrand::Rng;
use serde_json::{Value, json};

/// Longer inputs only slow the rounds down. Sizes have tests of their own.
const MAX_BYTES: usize = 4096;

/// What parsers tend to trip over, separated by spaces.
const WORDS: &str = "0 -1 00 1.5 1e309 1e-400 255 65536 2147483648 -2147483649 4294967296 9223372036854775807 \
    -9223372036854775808 18446744073709551616 0x7f 0o7 .inf null true é ß İ \u{2028} \u{feff} \u{10ffff} \0 \
    \t \n \r \\ \\u \\ud800 \\x \" ' ` % %zz $ * + - . .. , / : ; < = ! ? @ # & | ^ ~ _ ( ) [ ] { } [] {} --- <<";

pub(super) trait Mutate {
    /// Makes one change, perhaps with a piece of `donor`.
    fn mutate(&mut self, donor: &Self, rng: &mut Rng);
}

pub(super) fn word(rng: &mut Rng) -> &'static str {
    rng.choice(WORDS.split(' ').chain([" "]).collect::<Vec<_>>())
        .unwrap()
}

/// Mostly short.
fn span(length: usize, rng: &mut Rng) -> std::ops::Range<usize> {
    let (start, most) = (rng.usize(..=length), 1 << rng.u8(..6));
    start..length.min(start + rng.usize(..=most))
}

impl Mutate for Vec<u8> {
    fn mutate(&mut self, donor: &Self, rng: &mut Rng) {
        let mut place = span(self.len(), rng);
        let piece = match rng.u8(..16) {
            0..2 => Vec::new(),
            2..4 => self[place.clone()]
                .iter()
                .map(|byte| byte ^ (1 << rng.u8(..8)))
                .collect(),
            4..8 => donor[span(donor.len(), rng)].to_vec(),
            8 => self[place.clone()].repeat(1 << rng.u8(1..9)),
            9 => {
                place.end = self.len();
                Vec::new()
            }
            10..13 => {
                // A whole token, so that the syntax may hold.
                let is_token = |byte: &&u8| byte.is_ascii_alphanumeric();
                place.end = place.start + self[place.start..].iter().take_while(is_token).count();
                place.start -= self[..place.start]
                    .iter()
                    .rev()
                    .take_while(is_token)
                    .count();
                word(rng).into()
            }
            _ => {
                place.end = place.start;
                word(rng).into()
            }
        };
        self.splice(place, piece);
        self.truncate(MAX_BYTES);
    }
}

impl Mutate for String {
    fn mutate(&mut self, donor: &Self, rng: &mut Rng) {
        let mut bytes = std::mem::take(self).into_bytes();
        bytes.mutate(&donor.as_bytes().to_vec(), rng);
        *self = String::from_utf8_lossy(&bytes).into_owned();
    }
}

/// The pointer of a node, each as likely as another.
fn any_pointer(value: &Value, rng: &mut Rng) -> String {
    fn collect(value: &Value, here: String, all: &mut Vec<String>) {
        for (name, field) in value.as_object().into_iter().flatten() {
            let step = name.replace('~', "~0").replace('/', "~1");
            collect(field, format!("{here}/{step}"), all);
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            collect(item, format!("{here}/{index}"), all);
        }
        all.push(here);
    }
    let mut all = Vec::new();
    collect(value, String::new(), &mut all);
    rng.choice(all).unwrap()
}

impl Mutate for Value {
    fn mutate(&mut self, donor: &Self, rng: &mut Rng) {
        let gift = donor.pointer(&any_pointer(donor, rng)).unwrap().clone();
        let gift_text = gift.as_str().unwrap_or_default().to_owned();
        let node = self.pointer_mut(&any_pointer(self, rng)).unwrap();
        match (rng.u8(..8), node) {
            (0, node) => *node = gift,
            (1..7, Value::String(text)) => text.mutate(&gift_text, rng),
            (1..4, Value::Object(fields)) if !fields.is_empty() => {
                let mut name = rng.choice(fields.keys()).unwrap().clone();
                let field = fields.remove(&name).unwrap();
                if rng.bool() {
                    name.mutate(&gift_text, rng);
                    fields.insert(name, field);
                }
            }
            (4..7, Value::Object(fields)) => {
                fields.extend(gift.as_object().cloned().unwrap_or_default());
            }
            (1..7, Value::Array(items)) if !items.is_empty() => match rng.usize(..items.len()) {
                index if rng.bool() => items.push(items[index].clone()),
                index => drop(items.swap_remove(index)),
            },
            (_, node) => {
                let word = word(rng);
                *node = serde_json::from_str(word).unwrap_or_else(|_| json!(word));
            }
        }
    }
}
