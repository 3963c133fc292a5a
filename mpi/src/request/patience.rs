//! The one difference between a wait and a test, or a probe and its immediate form.

use ringbell_transport::{Endpoint, Worker};

use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    Wait,
    Test,
    /// A test that leaves requests as they are.
    Look,
}

impl Patience {
    /// Makes progress until `ready` gives something, or for a test, once.
    #[inline(always)]
    pub(crate) fn attempt<T>(
        self,
        endpoint: &Endpoint,
        mut ready: impl FnMut(&mut Worker) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        if self == Self::Wait {
            return endpoint.wait_until(|worker| ready(worker).transpose()).map(Some);
        }
        endpoint.poll(|worker| ready(worker).transpose()).transpose()
    }
}
