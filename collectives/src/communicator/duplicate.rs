//! Duplicating a communicator without blocking: the first rank broadcasts the new id.

use super::{
    Communicator,
    create::{DERIVE, another_call},
};
use crate::execute::CollectiveTask;
use ringbell_transport::{self as transport, Request, Task, Worker};
use std::sync::{Arc, OnceLock};

/// A duplicate whose id is still being broadcast.
pub struct Duplicate {
    original: Communicator,
    id: Arc<OnceLock<u64>>,
}

struct Negotiation {
    task: Box<CollectiveTask>,
    /// The broadcast's buffer. A `Vec`, since moving a `Box` would invalidate the pointer to it.
    proposal: Vec<u64>,
    rank: usize,
    agreed: Arc<OnceLock<u64>>,
}

impl Task for Negotiation {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        Some(self.task.advance(worker)?.and_then(|()| match self.proposal[..] {
            [id, DERIVE] => {
                self.agreed.get_or_init(|| id);
                Ok(())
            }
            _ => Err(another_call(self.rank, 0).into_transport()),
        }))
    }

    fn name(&self) -> Option<&'static str> {
        Some("duplication of a communicator")
    }
}

impl Duplicate {
    /// Spawns `task`, which has begun to broadcast `proposal`.
    pub(super) fn spawn(
        original: &Communicator,
        task: Box<CollectiveTask>,
        proposal: Vec<u64>,
    ) -> (Request, Self) {
        let duplicate = Duplicate { original: original.clone(), id: Arc::default() };
        let (rank, agreed) = (original.both().rank(), duplicate.id.clone());
        (
            original.endpoint().spawn(Box::new(Negotiation { task, proposal, rank, agreed })),
            duplicate,
        )
    }

    /// Returns the duplicate, or `None` unless its request has succeeded. Call it once.
    pub fn finish(&self) -> Option<Communicator> {
        let both = self.original.both();
        let context = both.0.context.derive(*self.id.get()?);
        let made = both.child(both.group().clone(), context, both.0.topology.clone());
        self.original.of_same_kind(made)
    }
}
