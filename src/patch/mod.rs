//! The patch types and field ownership, as pure functions on JSON.
