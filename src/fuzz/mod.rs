//! Mutation fuzzing of the parsers that this project wrote. No input may panic.
//!
//! Each test runs a few hundred rounds from a fixed seed. `CRDLITE_FUZZ_SCALE` multiplies the rounds and
//! `CRDLITE_FUZZ_SEED` changes the seed. An input that draws a new kind of answer is mutated further.

mod documents;
mod mutate;
mod requests;
mod texts;

use std::collections::HashSet;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;

use self::mutate::Mutate;
use crate::server::STACK_BYTES;

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().expect(name))
}

/// Gives `check` each seed, and then `rounds` mutations of them. It says what came of the input.
fn fuzz<T: Mutate + Clone + Debug + Send>(
    rounds: u64,
    seeds: impl IntoIterator<Item = T>,
    mut check: impl FnMut(&T) -> String + Send,
) {
    let mut corpus: Vec<T> = seeds.into_iter().collect();
    let run = move || {
        let mut rng = Rng::with_seed(setting("CRDLITE_FUZZ_SEED"));
        let mut answer = |input: &T| match catch_unwind(AssertUnwindSafe(|| check(input))) {
            Ok(answer) => kind_of(&answer),
            Err(_) => panic!("the input was {input:?}"),
        };
        let mut kinds: HashSet<_> = corpus.iter().map(&mut answer).collect();
        let seeds = corpus.len();
        for _ in 0..rounds * setting("CRDLITE_FUZZ_SCALE") {
            // The seeds are valid and so reach furthest. They keep half of the rounds.
            let among = if rng.bool() { seeds } else { corpus.len() };
            let mut input = corpus[rng.usize(..among)].clone();
            for _ in 0..rng.u8(1..4) {
                let donor = &corpus[rng.usize(..corpus.len())];
                input.mutate(donor, &mut rng);
            }
            if kinds.insert(answer(&input)) {
                corpus.push(input);
            }
        }
        assert!(corpus.len() > seeds, "no mutation drew a new answer");
    };
    // With the stack that the server's threads have.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let outcome = thread.spawn_scoped(scope, run).unwrap().join();
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    });
}

/// The start of an answer, without what it quotes of the input.
fn kind_of(answer: &str) -> String {
    let unquoted = answer
        .split(['"', '\'', '`'])
        .step_by(2)
        .flat_map(str::chars);
    unquoted
        .filter(char::is_ascii_alphabetic)
        .take(100)
        .collect()
}

fn verdict<T, E: ToString>(result: &Result<T, E>) -> String {
    match result {
        Ok(_) => "accepted".to_owned(),
        Err(error) => error.to_string(),
    }
}
