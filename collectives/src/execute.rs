//! The one executor, behind blocking, non-blocking and persistent collectives.

mod binding;
mod function;
mod memory;
mod run;
mod sharing;
mod stream;
mod task;

pub(crate) use binding::{Binding, RankInfo};
pub(crate) use run::{OwnedRun, Route, Run};
pub(crate) use stream::Bytes;
pub use task::Persistent;
pub(crate) use task::{CollectiveTask, Pool};
