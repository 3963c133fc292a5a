//! The one wait loop, the progress thread, and futures.

mod background;
mod backoff;
mod census;
mod future;
mod spinning;
#[cfg(test)]
mod tests;
mod thread;
mod timer;

pub use {background::*, future::*};
pub(crate) use {backoff::*, census::*, spinning::*, thread::THREAD_NAME, timer::*};
