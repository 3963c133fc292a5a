//! Ranks: launchers, start-up, failure notices and the hang report.
#![forbid(unsafe_code)]

pub(crate) mod diagnostics;
pub(crate) mod doctor;
pub(crate) mod launch;
pub(crate) mod startup;
