//! What the hang report can see while the engine is locked.

use std::sync::OnceLock;
use std::task::{Context, Wake, Waker};

use super::*;
use crate::protocol::{BlockedOn, BlockedOnCell};

/// Reads the sign when a lifeline wakes it, which is while that channel is being dropped.
struct Witness(BlockedOnCell, OnceLock<Option<BlockedOn>>);

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        self.1.get_or_init(|| self.0.read());
    }
}

#[test]
fn the_sign_names_a_peer_while_its_channel_closes() {
    let ways: [fn(&mut Worker); 2] =
        [|rank| rank.abort_connection(1, "enough"), |rank| rank.abandon("enough")];
    for close in ways {
        let mut job = Job::new(0, 2, Sizes::USUAL);
        let (rank, (lifeline, mut end)) = (&mut job.ranks[0], tokio::sync::watch::channel(()));
        rank.peers.channel(1).unwrap()._lifeline = Some(lifeline);
        let witness = Arc::new(Witness(rank.sign(), OnceLock::new()));
        let (waker, mut hang_up) = (Waker::from(witness.clone()), Box::pin(end.changed()));
        assert!(hang_up.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());

        close(rank);
        assert_eq!(witness.1.get(), Some(&Some(BlockedOn::Closing(1))));
        assert_eq!(rank.sign().read(), None);
    }
}
