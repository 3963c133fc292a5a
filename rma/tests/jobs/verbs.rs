//! The same on an RDMA device, at sizes that suit an emulated one.

use super::{contention::*, *};
use std::sync::atomic::AtomicUsize;

const VERBS: Settings = &[("LINK", "verbs")];

#[test]
#[ignore = "needs an RDMA device"]
fn puts_and_gets_are_rdma_writes_and_reads() {
    job_with(2, VERBS, |world| {
        for (kind, count) in [(Kind::Allocated, 1), (Kind::Borrowed, 1), (Kind::Borrowed, 8000)] {
            let (window, other) = (Zeroed::new(world, kind, 8 * count), 1 - world.rank());
            let (before, mut words) = (world.endpoint().counters(), vec![7; count]);
            window.lock(other, None).unwrap();
            window.write(other, 0, &mut words).and_then(|()| window.flush(other)).unwrap();
            assert_eq!(window.read(other, 0, count).unwrap(), words);
            window.unlock(other).unwrap();
            let after = world.endpoint().counters();
            // A buffer with no cached registration is copied in chunks of 16 KiB.
            let chunks = 1..=(8 * count).div_ceil(16 << 10) as u64;
            assert!(chunks.contains(&(after.remote_writes - before.remote_writes)));
            assert!(chunks.contains(&(after.remote_reads - before.remote_reads)));
            assert_eq!(after.messages_sent, before.messages_sent);
            window.close().unwrap();
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn windows_work_on_verbs_beside_shared_memory() {
    let done = AtomicUsize::new(0);
    job_with(3, &[("LINK", "verbs+shm"), ("RANKS_PER_MACHINE", "2")], |world| {
        model::agrees(world, Kind::Borrowed, 4, 4).unwrap();
        hands_out_each_ticket_once(world, Kind::Allocated, 30);
        locks_exclude(world, Kind::Allocated, 10);
        signals_follow_their_data(world, Kind::Allocated, 9);
        needs_no_call_of_the_target(world, Kind::Borrowed, &done);
    });
}
