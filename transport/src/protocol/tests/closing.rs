//! What the hang report can see while a channel closes.

use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};

use super::*;
use crate::protocol::ClosingPeer;

/// Records the closing peer when a control guard wakes it, which is while that channel is dropped.
struct Recorder(ClosingPeer, OnceLock<Option<usize>>);

impl Wake for Recorder {
    fn wake(self: Arc<Self>) {
        self.1.get_or_init(|| self.0.get());
    }
}

#[test]
fn a_peer_is_named_while_its_channel_closes() {
    let ways: [fn(&mut Engine); 2] =
        [|rank| rank.abort_connection(1, "enough"), |rank| rank.abandon("enough")];
    for close in ways {
        let mut job = Job::new(0, 2, Sizes::USUAL);
        let (rank, (guard, mut end)) = (&mut job.ranks[0], tokio::sync::watch::channel(()));
        rank.peers.channel(1).unwrap()._guard = Some(guard);
        let recorder = Arc::new(Recorder(rank.closing_peer(), OnceLock::new()));
        let (waker, mut dropped) = (Waker::from(recorder.clone()), Box::pin(end.changed()));
        assert!(dropped.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());

        close(rank);
        assert_eq!((recorder.1.get(), rank.closing_peer().get()), (Some(&Some(1)), None));
    }
}
