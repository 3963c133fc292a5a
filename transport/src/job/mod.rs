//! Ranks: launchers, start-up, failure notices and the hang report.

pub(crate) mod diagnostics;
pub(crate) mod doctor;
pub(crate) mod launch;
pub(crate) mod startup;
