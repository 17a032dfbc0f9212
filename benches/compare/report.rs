//! The measurements, as Markdown tables.

use std::fmt;
use std::time::Duration;

use crate::load::Load;
use crate::servers::Side;

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    PerSecond,
    Mebibytes,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 1.0 => format!("{} ms", round(value * 1000.0)),
            Self::Seconds => format!("{} s", round(value)),
            Self::PerSecond => format!("{}/s", round(value)),
            Self::Mebibytes => format!("{} MiB", round(value)),
        }
    }
}

/// Two or three significant digits: runs differ by more than that.
pub fn round(value: f64) -> String {
    match value {
        ..1.0 => format!("{value:.2}"),
        ..20.0 => format!("{value:.1}"),
        ..1000.0 => format!("{value:.0}"),
        _ => format!(
            "{},{:03}",
            (value + 5.0) as u64 / 1000,
            (value + 5.0) as u64 % 1000 / 10 * 10
        ),
    }
}

struct Row {
    label: String,
    unit: Unit,
    crdlite: f64,
    kubernetes: Option<f64>,
}

impl Row {
    /// How many times better crdlite did.
    fn ratio(&self) -> Option<f64> {
        Some(match self.unit {
            Unit::PerSecond => self.crdlite / self.kubernetes?,
            Unit::Seconds | Unit::Mebibytes => self.kubernetes? / self.crdlite,
        })
    }
}

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
    /// crdlite against itself, as rows of a table of their own.
    comparisons: Vec<String>,
}

impl Report {
    pub fn column(&mut self, side: &Side) -> Column<'_> {
        Column {
            rows: &mut self.rows,
            comparisons: &mut self.comparisons,
            is_kubernetes: matches!(side, Side::Kubernetes(_)),
        }
    }

    pub fn ratios(&self) -> Vec<(&str, f64)> {
        let rows = self.rows.iter().filter(|row| !row.label.ends_with(TAIL));
        rows.filter_map(|row| Some((&*row.label, row.ratio()?)))
            .collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| Work | crdlite | Kubernetes | Ratio |\n|---|--:|--:|--:|"
        )?;
        for row in &self.rows {
            let theirs = row
                .kubernetes
                .map(|value| row.unit.show(value))
                .unwrap_or_default();
            let ratio = row
                .ratio()
                .map(|ratio| format!("{}×", round(ratio)))
                .unwrap_or_default();
            writeln!(
                f,
                "| {} | {} | {theirs} | {ratio} |",
                row.label,
                row.unit.show(row.crdlite)
            )?;
        }
        if !self.comparisons.is_empty() {
            writeln!(
                f,
                "\n| Work | Measured | Against | Ratio |\n|---|--:|--:|--:|"
            )?;
            writeln!(f, "{}", self.comparisons.join("\n"))?;
        }
        Ok(())
    }
}

pub const TAIL: &str = ", 99th percentile";

/// Where one side's measurements go. crdlite's come first.
pub struct Column<'a> {
    rows: &'a mut Vec<Row>,
    comparisons: &'a mut Vec<String>,
    is_kubernetes: bool,
}

impl Column<'_> {
    pub fn put(&mut self, label: &str, unit: Unit, value: f64) {
        let side = if self.is_kubernetes {
            "Kubernetes"
        } else {
            "crdlite"
        };
        eprintln!("{side}: {label}: {}", unit.show(value));
        match self
            .rows
            .iter_mut()
            .rfind(|row| self.is_kubernetes && row.label == label)
        {
            Some(row) => row.kubernetes = Some(value),
            None => self.rows.push(Row {
                label: label.to_owned(),
                unit,
                crdlite: value,
                kubernetes: None,
            }),
        }
    }

    /// Two times of crdlite's own, and how many times the first is the second.
    pub fn against(&mut self, label: &str, time: Duration, other: Duration) {
        self.compare(
            label,
            Unit::Seconds,
            time.as_secs_f64(),
            other.as_secs_f64(),
        );
    }

    pub fn compare(&mut self, label: &str, unit: Unit, value: f64, other: f64) {
        let ratio = round(value / other);
        let row = format!(
            "| {label} | {} | {} | {ratio}× |",
            unit.show(value),
            unit.show(other)
        );
        eprintln!("{row}");
        self.comparisons.push(row);
    }

    pub fn time(&mut self, label: &str, time: Duration) {
        self.put(label, Unit::Seconds, time.as_secs_f64());
    }

    /// For work that times a tool of each side against one server.
    pub fn both_times(&mut self, label: &str, crdlite: Duration, kubernetes: Duration) {
        self.time(label, crdlite);
        let mut theirs = Column {
            rows: self.rows,
            comparisons: self.comparisons,
            is_kubernetes: true,
        };
        theirs.time(label, kubernetes);
    }

    pub fn memory(&mut self, label: &str, mebibytes: f64) {
        self.put(label, Unit::Mebibytes, mebibytes);
    }

    pub fn load(&mut self, label: &str, load: &Load) {
        self.put(label, Unit::PerSecond, load.per_second);
        self.time(&format!("{label}{TAIL}"), load.latencies.percentile(99));
    }
}
