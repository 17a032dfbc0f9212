//! Judges a recorded history.
//!
//! The watches say in which order the changes happened. The history is linearisable if every answer fits a
//! place in that order which lies between its request and its answer.

use std::collections::{BTreeMap, HashMap};

/// Every write stores its own number, so a state names the request that made it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    pub revision: u64,
    pub writer: u64,
    pub generation: u64,
}

/// A watch event. A removal has no state.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub name: String,
    pub revision: u64,
    pub is_addition: bool,
    pub state: Option<State>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Get,
    List,
    Create,
    Patch,
    /// With the revision that the object must be at.
    Update(u64),
    Delete(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Object(State),
    Objects(BTreeMap<String, State>),
    Deleted,
    NotFound,
    Conflict,
    /// The server died or had no database. A write may have happened all the same.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub verb: Verb,
    /// Ticks of a counter that all clients share. `sent` is also the write's number.
    pub sent: u64,
    pub answered: u64,
    pub answer: Answer,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub calls: Vec<Call>,
    pub watches: Vec<Vec<Change>>,
}

impl History {
    pub fn check(&self) -> Result<(), String> {
        let changes = &self.watches[0];
        for other in &self.watches {
            let length = changes.len().max(other.len());
            if let Some(at) = (0..length).find(|at| changes.get(*at) != other.get(*at)) {
                let both = (changes.get(at), other.get(at));
                return Err(format!("two watches differ: {both:?}"));
            }
        }
        self.check_answers(&Timeline::replay(changes, &self.calls)?)
    }

    /// Gives each call the earliest place that fits, which leaves the most room to those after it.
    fn check_answers(&self, timeline: &Timeline) -> Result<(), String> {
        let known = self
            .calls
            .iter()
            .filter(|call| call.answer != Answer::Unknown);
        let mut moments: Vec<_> = known
            .flat_map(|call| [(call.sent, call), (call.answered, call)])
            .collect();
        moments.sort_by_key(|(tick, _)| *tick);
        let (mut floor, mut places) = (0, HashMap::new());
        for (tick, call) in moments {
            if tick == call.answered {
                floor = floor.max(places[&call.sent]);
                continue;
            }
            let ceiling = timeline.begun.partition_point(|sent| *sent < call.answered);
            let place = match (call.verb, &call.answer) {
                (Verb::Get | Verb::List, _) | (_, Answer::NotFound | Answer::Conflict) => {
                    (floor..ceiling).find(|place| explains(&timeline.states[*place], call))
                }
                (_, answer) => {
                    let place = timeline.places.get(&call.sent);
                    let place = *place.ok_or(format!("an acknowledged write is lost: {call:?}"))?;
                    let stored = timeline.states[place].get(&call.name);
                    let is_as_stored =
                        stored.map_or(Answer::Deleted, |s| Answer::Object(*s)) == *answer;
                    (is_as_stored && floor < place && place < ceiling).then_some(place)
                }
            };
            let then = &timeline.states[floor];
            let place = place
                .ok_or_else(|| format!("no moment explains {call:?}; it began at {then:?}"))?;
            places.insert(call.sent, place);
        }
        Ok(())
    }
}

/// Whether a call that changed nothing would be answered so in this state.
fn explains(objects: &BTreeMap<String, State>, call: &Call) -> bool {
    match (&call.answer, call.verb, objects.get(&call.name)) {
        (Answer::Objects(listed), ..) => listed == objects,
        (Answer::Object(read), _, Some(state)) => read == state,
        (Answer::NotFound, verb, None) => verb != Verb::Create,
        (Answer::Conflict, Verb::Create, Some(_)) => true,
        (Answer::Conflict, Verb::Update(wanted) | Verb::Delete(wanted), Some(state)) => {
            state.revision != wanted
        }
        _ => false,
    }
}

/// Place `n` is the moment after `n` changes.
struct Timeline {
    states: Vec<BTreeMap<String, State>>,
    /// When the last of the requests that lead to each place was sent.
    begun: Vec<u64>,
    /// The place that each write made, by its number.
    places: HashMap<u64, usize>,
}

impl Timeline {
    fn replay(changes: &[Change], calls: &[Call]) -> Result<Self, String> {
        let may_have_written =
            |call: &&Call| !matches!(call.answer, Answer::NotFound | Answer::Conflict);
        let mut writes = HashMap::new();
        let mut deletes: HashMap<_, &Call> = HashMap::new();
        for call in calls.iter().filter(may_have_written) {
            writes.insert(call.sent, call);
            if let Verb::Delete(revision) = call.verb {
                // Of rivals, the one that was acknowledged did it; else the first may have.
                let rank = |call: &Call| (call.answer == Answer::Unknown, call.sent);
                let best = deletes.entry((&call.name, revision)).or_insert(call);
                *best = std::cmp::min_by_key(*best, call, |call| rank(call));
            }
        }
        let (mut states, mut begun, mut places) =
            (vec![BTreeMap::<_, State>::new()], vec![0], HashMap::new());
        for (at, change) in changes.iter().enumerate() {
            if at > 0 && change.revision <= changes[at - 1].revision {
                return Err(format!(
                    "a revision is repeated or out of order: {change:?}"
                ));
            }
            let mut objects = states[at].clone();
            let old = match change.state {
                Some(state) => objects.insert(change.name.clone(), state),
                None => objects.remove(&change.name),
            };
            let call = match (change.state, old) {
                (Some(state), _) => writes.get(&state.writer),
                (None, old) => old.and_then(|old| deletes.get(&(&change.name, old.revision))),
            };
            let call = call.ok_or(format!("no request explains {change:?}"))?;
            let follows = match (call.verb, old, change.state) {
                (Verb::Create, None, Some(new)) => new.generation == 1,
                (Verb::Patch, Some(old), Some(new)) => new.generation == old.generation + 1,
                (Verb::Update(wanted), Some(old), Some(_)) => wanted == old.revision,
                (verb, _, new) => matches!(verb, Verb::Delete(_)) && new.is_none(),
            };
            if !follows || change.is_addition != old.is_none() || call.name != change.name {
                return Err(format!("{change:?} by {call:?} cannot follow {old:?}"));
            }
            if places.insert(call.sent, at + 1).is_some() {
                return Err(format!("a write happened twice: {call:?}"));
            }
            states.push(objects);
            begun.push(begun[at].max(call.sent));
        }
        Ok(Self {
            states,
            begun,
            places,
        })
    }
}

#[test]
fn the_checker_tells_each_kind_of_fault() {
    let state = |revision, writer, generation| State {
        revision,
        writer,
        generation,
    };
    let (first, second, third) = (state(10, 1, 1), state(11, 3, 2), state(12, 7, 3));
    let call = |verb, sent, answer| Call {
        name: "a".to_owned(),
        verb,
        sent,
        answered: sent + 1,
        answer,
    };
    let change = |state: State| Change {
        name: "a".to_owned(),
        revision: state.revision,
        is_addition: state.generation == 1,
        state: Some(state),
    };
    let good = History {
        calls: vec![
            call(Verb::Create, 1, Answer::Object(first)),
            call(Verb::Patch, 3, Answer::Unknown),
            call(Verb::Get, 5, Answer::Object(second)),
            call(Verb::Patch, 7, Answer::Object(third)),
            call(Verb::Update(10), 9, Answer::Conflict),
        ],
        watches: vec![[first, second, third].map(change).into()],
    };
    assert_eq!(good.check(), Ok(()));
    type Spoil<'a> = &'a dyn Fn(&mut History);
    let cases: [(&str, Spoil<'_>); 9] = [
        ("is lost", &|h| h.watches[0].truncate(2)),
        ("cannot follow", &|h| drop(h.watches[0].remove(1))),
        ("repeated", &|h| h.watches[0].push(change(third))),
        ("differ", &|h| h.watches.push(vec![change(first)])),
        ("no request", &|h| h.calls[1].answer = Answer::NotFound),
        ("no moment", &|h| h.calls[2].answer = Answer::NotFound),
        ("no moment", &|h| h.calls[2].answer = Answer::Object(third)),
        ("no moment", &|h| h.calls[4].verb = Verb::Update(12)),
        ("no moment", &|h| {
            h.calls.push(call(Verb::Get, 11, Answer::Object(second)))
        }),
    ];
    for (at, (fault, spoil)) in cases.into_iter().enumerate() {
        let mut history = good.clone();
        spoil(&mut history);
        let verdict = history.check();
        assert!(
            verdict.as_ref().is_err_and(|why| why.contains(fault)),
            "{at}: {verdict:?}"
        );
    }
}
