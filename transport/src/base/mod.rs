//! Errors, configuration, counters and the timeline's recorder.

mod builder;
mod catalogue;
mod counters;
mod envelope;
mod error;
mod log;
mod pause;
mod revocation;
mod settings;
mod stderr;
mod timeline;
mod trace_file;

pub use builder::Builder;
pub use catalogue::Setting;
pub use {counters::*, envelope::*, error::*, pause::*, settings::*, stderr::*, timeline::*};
pub(crate) use {log::start_log, revocation::Revocation, trace_file::empty_trace};

/// Locks a mutex, even one that a panic has poisoned.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
