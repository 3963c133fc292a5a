//! Duplicating a communicator without blocking: the rounds of `negotiate`, as a task.

#![allow(unsafe_code)]

use super::{Communicator, calls::sharing, create::Wish};
use crate::{
    Algorithm, Result,
    context::{Context, Offer},
    execute::Job,
};
use ringbell_transport::{self as transport, Engine, Request, Task};
use ringbell_typecache::{Datatype, Element};
use std::sync::{Arc, OnceLock};

/// A duplicate on whose id the members are agreeing.
pub struct Duplicate {
    original: Communicator,
    context: Arc<OnceLock<Arc<Context>>>,
}

impl Duplicate {
    /// None unless its request has succeeded. Call it once.
    pub fn finish(&self) -> Option<Communicator> {
        let (original, context) = (&self.original, self.context.get()?.clone());
        Some(original.offspring(original.group().clone(), context, original.0.topology.clone()))
    }
}

struct Negotiation {
    /// Shares `wishes`, with the same tag in every round.
    job: Box<Job>,
    wishes: Vec<Wish>,
    rank: usize,
    window: u32,
    /// None between rounds.
    offer: Option<Offer>,
    original: Arc<Context>,
    agreed: Arc<OnceLock<Arc<Context>>>,
}

impl Task for Negotiation {
    fn advance(&mut self, engine: &mut Engine) -> Option<transport::Result<()>> {
        loop {
            if self.offer.is_none() {
                let offer = self.offer.insert(self.original.offer(self.window));
                self.wishes[self.rank] = Wish::default().offering(offer);
                // SAFETY: the wishes are left alone until the job ends.
                unsafe { self.job.begin() };
            }
            if let Err(error) = self.job.advance(engine)? {
                return Some(Err(error));
            }
            match Wish::settle(self.offer.take()?, &self.wishes) {
                Ok(context) => {
                    self.agreed.get_or_init(|| context.into());
                    return Some(Ok(()));
                }
                Err(window) => self.window = window,
            }
        }
    }

    fn name(&self) -> Option<&'static str> {
        Some("duplication of a communicator")
    }
}

impl Communicator {
    /// Starts a [`dup`](Self::dup). Collective.
    #[doc(hidden)]
    pub fn start_dup(&self) -> Result<(Request, Duplicate)> {
        let mut wishes = vec![Wish::default(); self.size()];
        let bytes = Datatype::of(Element::Byte);
        let job = self.0.job(&sharing(&mut wishes, &bytes), Algorithm::Tuned, false)?;
        let duplicate = Duplicate { original: self.clone(), context: Arc::default() };
        let negotiation = Negotiation {
            job,
            wishes,
            rank: self.rank(),
            window: self.0.state.enter(self.endpoint())?.window,
            offer: None,
            original: self.0.context.clone(),
            agreed: duplicate.context.clone(),
        };
        Ok((self.endpoint().lock().spawn(Box::new(negotiation)), duplicate))
    }
}
