//! A column of a built-in kind: its definition, and where its cells come from.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::{age, label_text, or_none, selector_text};
use crate::meta::Lookup;

#[derive(Clone, Copy)]
pub(super) enum Cell {
    /// The field as text.
    Text(&'static str),
    /// The field as text, or a placeholder if it is absent.
    TextOr(&'static str, &'static str),
    Number(&'static str),
    NumberOrNone(&'static str),
    Flag(&'static str),
    /// The number of entries in these lists and maps.
    Count(&'static [&'static str]),
    /// A field of each item of a list, with commas.
    Each(&'static str, &'static str),
    Labels(&'static str),
    Selector(&'static str),
    /// The time since a timestamp, or a placeholder if it is absent.
    Since(&'static str, &'static str),
    Computed(fn(&Value) -> String),
    Timed(fn(&Value, Timestamp) -> Value),
}

#[derive(Clone, Copy)]
pub(super) struct Column {
    name: &'static str,
    description: &'static str,
    cell: Cell,
    value_type: &'static str,
    format: &'static str,
    priority: u8,
}

pub(super) const NAME: Column = col("Name", Cell::Text("metadata.name"), "Its name.").naming();
pub(super) const AGE: Column = col(
    "Age",
    Cell::Since("metadata.creationTimestamp", "<unknown>"),
    "The time since its creation.",
);

/// A string column that is always shown. Kubernetes declares many counts as strings too.
pub(super) const fn col(name: &'static str, cell: Cell, description: &'static str) -> Column {
    Column {
        name,
        description,
        cell,
        value_type: "string",
        format: "",
        priority: 0,
    }
}

pub(super) const fn int(name: &'static str, path: &'static str, about: &'static str) -> Column {
    col(name, Cell::Number(path), about).typed("integer")
}

pub(super) const fn flag(name: &'static str, path: &'static str, about: &'static str) -> Column {
    col(name, Cell::Flag(path), about).typed("boolean")
}

impl Column {
    pub(super) const fn typed(mut self, value_type: &'static str) -> Self {
        self.value_type = value_type;
        self
    }

    /// Shown by `-o wide` only.
    pub(super) const fn wide(mut self) -> Self {
        self.priority = 1;
        self
    }

    pub(super) const fn reading(mut self, cell: Cell) -> Self {
        self.cell = cell;
        self
    }

    const fn naming(mut self) -> Self {
        self.format = "name";
        self
    }

    pub(super) fn definition(&self) -> Value {
        json!({
            "name": self.name,
            "type": self.value_type,
            "format": self.format,
            "description": self.description,
            "priority": self.priority,
        })
    }

    pub(super) fn cell(&self, object: &Value, now: Timestamp) -> Value {
        let text_or = |path, placeholder: &str| match object.at(path) {
            Value::Null => placeholder.into(),
            Value::String(text) if text.is_empty() => placeholder.into(),
            other => super::format::plain(other).into(),
        };
        match self.cell {
            Cell::Text(path) => text_or(path, ""),
            Cell::TextOr(path, placeholder) => text_or(path, placeholder),
            Cell::Number(path) => object.int(path).into(),
            Cell::NumberOrNone(path) => object
                .at(path)
                .as_i64()
                .map_or("<none>".into(), Value::from),
            Cell::Flag(path) => object.flag(path).into(),
            Cell::Count(paths) => {
                let size = |path: &&str| object.list(path).len() + object.entries(path).count();
                paths.iter().map(size).sum::<usize>().into()
            }
            Cell::Each(list, field) => {
                let texts = object.list(list).iter().map(|item| item.text(field));
                texts.collect::<Vec<_>>().join(",").into()
            }
            Cell::Labels(path) => or_none(label_text(object.at(path))).into(),
            Cell::Selector(path) => or_none(selector_text(object.at(path))).into(),
            Cell::Since(path, placeholder) => match object.time(path) {
                Some(time) => age(time, now).into(),
                None => placeholder.into(),
            },
            Cell::Computed(compute) => compute(object).into(),
            Cell::Timed(compute) => compute(object, now),
        }
    }
}
