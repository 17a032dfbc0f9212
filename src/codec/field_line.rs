//! The line of a file on which a field stands.

use serde_saphyr::granit_parser::{Event, Parser};

/// A map or a list that the walk is inside.
struct Open {
    path: String,
    is_list: bool,
    /// How many keys, values or items it has had.
    children: usize,
    key: String,
}

/// The line of the field at `wanted`, as in `spec.ports[0].name`, of the object that begins on `object_line`. If
/// the field is absent, it is that of the nearest one around it. None if not even that is there.
pub(super) fn find(text: &str, object_line: usize, wanted: &str) -> Option<usize> {
    let mut open: Vec<Open> = Vec::new();
    let mut best = None;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let line = span.start.line();
        if matches!(event, Event::MappingEnd { .. } | Event::SequenceEnd { .. }) {
            if open.pop().is_some() && open.is_empty() {
                break;
            }
            continue;
        }
        let is_map = matches!(event, Event::MappingStart { .. });
        let path = match open.last_mut() {
            _ if !event.is_node() => continue,
            None if is_map && line >= object_line => String::new(),
            None => continue,
            Some(parent) => parent.next_child(&event, wanted),
        };
        // A value has the path of its key, whose line is the better one.
        if leads_to(&path, wanted) && best.is_none_or(|(length, _)| path.len() > length) {
            best = Some((path.len(), line));
        }
        if is_map || matches!(event, Event::SequenceStart { .. }) {
            open.push(Open {
                path,
                is_list: !is_map,
                children: 0,
                key: String::new(),
            });
        }
    }
    best.map(|(_, line)| line)
}

impl Open {
    fn next_child(&mut self, event: &Event, wanted: &str) -> String {
        let position = self.children;
        self.children += 1;
        if self.is_list {
            return format!("{}[{position}]", self.path);
        }
        if position.is_multiple_of(2) {
            self.key = event
                .scalar()
                .map(|(key, _)| key.to_owned())
                .unwrap_or_default();
        }
        // Kubernetes writes the key of a map in brackets, and that of an object after a dot.
        let in_brackets = format!("{}[{}]", self.path, self.key);
        if leads_to(&in_brackets, wanted) {
            in_brackets
        } else if self.path.is_empty() {
            self.key.clone()
        } else {
            format!("{}.{}", self.path, self.key)
        }
    }
}

fn leads_to(path: &str, wanted: &str) -> bool {
    let rest = wanted.strip_prefix(path).filter(|_| !path.is_empty());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
