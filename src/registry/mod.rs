//! The verbs: one write pipeline for every kind, and a small strategy per kind.
