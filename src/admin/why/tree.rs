//! The answer to "why is this stuck?", as data and as text.

use serde::{Deserialize, Serialize};

use crate::admin::Name;
use crate::admin::text::{printable, shell_word};
use crate::admin::trash::Asked;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Explanation {
    pub tree: Line,
    /// Commands, as words, that together remove the root causes.
    pub remedies: Vec<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<Asked>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Line {
    #[serde(flatten)]
    pub fact: Fact,
    pub message: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub root_cause: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Line>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub(crate) enum Fact {
    /// `count` like objects, of which `object` has waited longest.
    Terminating {
        object: Name,
        count: usize,
        seconds: i64,
    },
    NotDeleted {
        object: Name,
        count: usize,
    },
    Protected,
    Finalizer {
        finalizer: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        manager: Option<String>,
        /// Only where the manager has no name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        user: Option<String>,
    },
    /// A finalizer that the server removes once nothing uses the object.
    InUse {
        finalizer: String,
    },
    GracePeriod {
        seconds_left: i64,
    },
    PreStopHookFailed,
    ConversionHookFailed,
    CleanupFailed,
    CollectorOff,
    /// An owner that the collector cannot look up.
    UnknownOwner,
    /// The next four block only on Kubernetes.
    ApiUnavailable,
    WriteRefused,
    KubeletSilent,
    Ring,
    Contents {
        count: usize,
    },
    Dependents {
        count: usize,
    },
    Orphaning,
    /// Objects between a cause and its effect that only wait for their dependents.
    Chain {
        count: usize,
    },
    /// Objects that cleanup has yet to reach.
    Pending {
        count: usize,
    },
    /// Objects that the caller may not read.
    Hidden {
        count: usize,
    },
    /// Objects that are explained on another line, or left out for brevity.
    Omitted {
        count: usize,
    },
}

impl Line {
    pub(super) fn new(fact: Fact, message: impl Into<String>) -> Self {
        use Fact::*;
        let is_summary = matches!(
            fact,
            Terminating { .. }
                | NotDeleted { .. }
                | Contents { .. }
                | Dependents { .. }
                | Orphaning
                | Chain { .. }
                | Pending { .. }
                | Hidden { .. }
                | Omitted { .. }
        );
        Self {
            fact,
            root_cause: !is_summary,
            message: message.into(),
            causes: Vec::new(),
        }
    }

    pub(super) fn because(self, causes: Vec<Line>) -> Self {
        Self { causes, ..self }
    }

    pub(super) fn has_root_cause(&self) -> bool {
        self.root_cause || self.causes.iter().any(Self::has_root_cause)
    }

    fn write(&self, indent: &str, text: &mut String) {
        *text += &printable(&self.message);
        for (position, cause) in self.causes.iter().enumerate() {
            let (branch, below) = if position + 1 == self.causes.len() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            text.extend(["\n", indent, branch]);
            cause.write(&format!("{indent}{below}"), text);
        }
    }
}

impl Explanation {
    /// Each command gets the `flags` that name its server, so that a pasted one cannot reach another.
    pub(crate) fn to_text(&self, flags: &[String]) -> String {
        let mut text = String::new();
        self.tree.write("", &mut text);
        if let Some(asked) = &self.asked {
            text.extend(["\n\n", &printable(&asked.sentence())]);
        }
        if !self.remedies.is_empty() {
            text += match self.tree.fact {
                Fact::Terminating { count: 2.., .. } => "\n\nTo free them without waiting:",
                _ => "\n\nTo free it without waiting:",
            };
        }
        for remedy in &self.remedies {
            let words = remedy.iter().chain(flags);
            let words: Vec<_> = words.map(|word| shell_word(word)).collect();
            text.extend(["\n  ", &printable(&words.join(" "))]);
        }
        text
    }
}
