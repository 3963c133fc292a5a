//! Stands in for `reactor.rs` without the `tokio` feature: the progress thread serves every future.

use std::task::{Context, Poll};

use super::Progress;

#[derive(Default)]
pub(super) struct Reactor {}

impl Reactor {
    pub(super) fn attach(&self, _: &Progress) -> bool {
        false
    }

    pub(super) fn note_pending(&self) {}

    pub(super) fn resume(&self) {}

    pub(super) fn retire(&self) {}
}

pub(crate) fn poll_budget(_: &mut Context<'_>) -> Poll<()> {
    Poll::Ready(())
}
