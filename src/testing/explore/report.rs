//! What an exploration has found.

use std::fmt;

use serde::Serialize;

use crate::admin::text::{counted, printable};

/// The result of an exploration. It displays as `crdlite explore` prints it.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// How many writes the operator makes in a clean run.
    pub writes: usize,
    /// How many runs had a fault to try.
    pub runs: usize,
    /// The ids of the runs in which the operator never made the write in question.
    pub not_reached: Vec<String>,
    /// One for each run that went wrong.
    pub findings: Vec<Finding>,
}

/// A run that ended a step in a wrong state.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Names the run, for a replay. It is `clean` if no fault was needed.
    pub id: String,
    /// That of the first problem.
    pub kind: &'static str,
    /// What was done to the operator.
    pub fault: String,
    /// The step after which the state was wrong.
    pub step: String,
    /// The gravest comes first.
    pub problems: Vec<Problem>,
    /// The last writes, with the steps and the fault among them.
    pub timeline: Vec<String>,
    /// The last lines that the operator printed.
    pub output: Vec<String>,
}

/// One way in which a state is wrong.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// `crash-loop`, `endless-writing`, `stuck-deletion`, `duplicate`, `leak`, `missing` or `wrong-field`.
    pub kind: &'static str,
    /// Such as `configmaps/worker-* in default`.
    pub object: String,
    /// For a wrong field, its value after a clean run and its value here.
    pub details: Vec<String>,
}

impl Problem {
    pub(super) const CRASH_LOOP: &str = "crash-loop";
    pub(super) const ENDLESS_WRITING: &str = "endless-writing";
    pub(super) const STUCK_DELETION: &str = "stuck-deletion";
    pub(super) const DUPLICATE: &str = "duplicate";
    pub(super) const LEAK: &str = "leak";
    pub(super) const MISSING: &str = "missing";
    pub(super) const WRONG_FIELD: &str = "wrong-field";
    /// Those that a comparison finds, the gravest first.
    pub(super) const KINDS: [&str; 5] = [
        Self::STUCK_DELETION,
        Self::DUPLICATE,
        Self::LEAK,
        Self::MISSING,
        Self::WRONG_FIELD,
    ];

    pub(super) fn new(kind: &'static str, object: String, details: Vec<String>) -> Self {
        Self {
            kind,
            object,
            details,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  {}: {}", self.kind, printable(&self.object))?;
        self.details
            .iter()
            .try_for_each(|line| write!(f, "\n    {}", printable(line)))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Finding {}", printable(&self.id))?;
        writeln!(f, "  Fault: {}", printable(&self.fault))?;
        writeln!(f, "  After: {}", printable(&self.step))?;
        for problem in &self.problems {
            writeln!(f, "{problem}")?;
        }
        for (title, lines) in [
            ("Timeline", &self.timeline),
            ("The operator's last output", &self.output),
        ] {
            if !lines.is_empty() {
                writeln!(f, "  {title}:")?;
            }
            lines
                .iter()
                .try_for_each(|line| writeln!(f, "    {}", printable(line)))?;
        }
        Ok(())
    }
}

/// Runs that went wrong in the same way are shown once.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = Vec::from_iter(&self.findings);
        while !left.is_empty() {
            let first = left.remove(0);
            write!(f, "{first}")?;
            for same in left.extract_if(.., |other| other.problems == first.problems) {
                writeln!(f, "  The same in {}", printable(&same.id))?;
            }
            writeln!(f)?;
        }
        let findings = counted(self.findings.len(), "finding");
        write!(
            f,
            "{findings} in {} over {}",
            counted(self.runs, "run"),
            counted(self.writes, "write")
        )?;
        match self.not_reached.len() {
            0 => f.write_str("."),
            count => write!(
                f,
                ". In {count} of the runs, the operator never made the write."
            ),
        }
    }
}
