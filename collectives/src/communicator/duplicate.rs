//! Duplicating a communicator without blocking: the first rank broadcasts the new id.

#![allow(unsafe_code)]

use super::{
    Communicator,
    create::{DERIVE, another_call},
};
use crate::{Algorithm, Call, Data, Result, execute::Job};
use ringbell_transport::{self as transport, Request, Task, Worker};
use ringbell_typecache::{Datatype, Element};
use std::sync::{Arc, OnceLock};

/// A duplicate on whose id the members are agreeing.
pub struct Duplicate {
    original: Communicator,
    id: Arc<OnceLock<u64>>,
}

impl Duplicate {
    /// None unless its request has succeeded. Call it once.
    pub fn finish(&self) -> Option<Communicator> {
        let original = &self.original;
        let context = original.0.context.derive(*self.id.get()?);
        Some(original.offspring(original.group().clone(), context, original.0.topology.clone()))
    }
}

struct Negotiation {
    job: Box<Job>,
    /// The job's buffer. A `Vec`, since moving a `Box` would invalidate the job's pointer.
    proposal: Vec<u64>,
    rank: usize,
    agreed: Arc<OnceLock<u64>>,
}

impl Task for Negotiation {
    fn advance(&mut self, worker: &mut Worker) -> Option<transport::Result<()>> {
        Some(self.job.advance(worker)?.and_then(|()| match self.proposal[..] {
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

impl Communicator {
    /// Starts a [`dup`](Self::dup). Collective.
    #[doc(hidden)]
    pub fn start_dup(&self) -> Result<(Request, Duplicate)> {
        let mut proposal = vec![self.0.context.propose(), DERIVE];
        let datatype = &Datatype::of(Element::U64);
        let data = Data { base: proposal.as_mut_ptr().cast(), count: 2, datatype };
        let mut job = self.job(&Call::Broadcast { data, root: 0 }, Algorithm::Tuned, false)?;
        // SAFETY: the proposal is kept with the job, and left alone until that ends.
        unsafe { job.begin() };
        let duplicate = Duplicate { original: self.clone(), id: Arc::default() };
        let negotiation =
            Negotiation { job, proposal, rank: self.rank(), agreed: duplicate.id.clone() };
        Ok((self.endpoint().lock().spawn(Box::new(negotiation)), duplicate))
    }
}
