//! Reading JSON by dotted path, with Go's zero values standing in for what is absent.

use jiff::Timestamp;
use serde_json::{Map, Value};

/// A path is field names joined by dots; the empty path is the value itself.
pub(crate) trait Lookup {
    fn at(&self, path: &str) -> &Value;

    fn at_mut(&mut self, path: &str) -> Option<&mut Value>;

    /// Sets a field, making the objects on the way to it.
    fn put(&mut self, path: &str, value: impl Into<Value>);

    fn unset(&mut self, path: &str) -> Option<Value>;

    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn int(&self, path: &str) -> i64 {
        self.at(path).as_i64().unwrap_or_default()
    }

    fn flag(&self, path: &str) -> bool {
        self.at(path).as_bool().unwrap_or_default()
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        self.text(path).parse().ok()
    }

    fn list(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn list_mut(&mut self, path: &str) -> &mut [Value] {
        let list = self.at_mut(path).and_then(Value::as_array_mut);
        list.map_or(&mut [], Vec::as_mut_slice)
    }

    /// The strings of a list.
    fn texts(&self, path: &str) -> impl Iterator<Item = &str> + Clone {
        self.list(path).iter().filter_map(Value::as_str)
    }

    /// The entries of a map, by key.
    fn entries(&self, path: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(path).as_object().into_iter().flatten()
    }
}

impl Lookup for Value {
    fn at(&self, path: &str) -> &Value {
        path.split_terminator('.')
            .fold(self, |value, name| &value[name])
    }

    fn at_mut(&mut self, path: &str) -> Option<&mut Value> {
        path.split_terminator('.')
            .try_fold(self, |value, name| value.get_mut(name))
    }

    fn put(&mut self, path: &str, value: impl Into<Value>) {
        let mut place = self;
        for name in path.split_terminator('.') {
            if !place.is_object() {
                *place = Value::Object(Map::new());
            }
            place = &mut place[name];
        }
        *place = value.into();
    }

    fn unset(&mut self, path: &str) -> Option<Value> {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        self.at_mut(parent)?.as_object_mut()?.remove(name)
    }
}
