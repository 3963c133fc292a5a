//! Jobs: a table from ranks to addresses, and a policy for what a death means. A rank is the id of
//! its peer. Here are the launchers, start-up, failure notices and the hang report.

mod chain;
mod diagnostics;
pub(crate) mod doctor;
mod join;
pub(crate) mod launch;
mod notices;
pub(crate) mod startup;

#[cfg(feature = "fuzzing")]
pub(crate) use notices::fuzz;
