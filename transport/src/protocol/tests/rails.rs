//! Connections over several rails.

use super::*;

#[test]
fn two_rails_share_a_long_message_and_a_stream_of_shorter_ones() {
    for (bytes, messages) in [(300_000, 1), (20_000, 10)] {
        let source = Buffer::plain(bytes).filled(&mut Rng::with_seed(0));
        let target = Buffer::plain(bytes);
        let mut job = Job::new(0, 2, Sizes { networks: &[0, 1], ..Sizes::USUAL });
        let _guards = [job.pin(0, &source), job.pin(1, &target)];
        (0..messages).for_each(|_| job.transfer(0, &source, &target));
        // The receiver's ports, which read.
        let shares = [2, 3].map(|port| job.nic.bytes_moved(port) * 100 / (bytes * messages));
        assert!(shares.iter().all(|share| (45..=55).contains(share)), "{shares:?}");
    }
}

#[test]
fn a_write_into_a_cached_grant_is_visible_when_its_receive_is_done() {
    for seed in 0..30 {
        let networks = [&[0][..], &[0, 1]][seed as usize % 2];
        let source = Buffer::rows(20, 5000, 8).filled(&mut Rng::with_seed(seed));
        let target = Buffer::plain(source.len());
        let sizes = Sizes { networks, is_always_relaxed: seed % 3 == 0, ..Sizes::USUAL };
        let mut job = Job::new(seed, 2, sizes);
        let _guards = [job.pin(0, &source), job.pin(1, &target)];
        job.transfer(0, &source, &target);
        assert!(job.ranks[0].counters().data_work_requests > 0);
    }
}

#[test]
fn each_lane_joins_two_ports_of_one_network() {
    // The model panics at any other pair.
    let fabric = Fabric::new(0, Sizes::USUAL.limits, false);
    let links =
        |networks| rig::rdma_links(Settings::default(), fabric.rails(networks), usize::MAX, 2);
    let [one, other, apart] = [&[2, 0, 1][..], &[1, 2], &[3]].map(links);
    for ends in [[&*one, &*other], [&*other, &*one]] {
        rig::connections(ends, 0);
    }
    let (_side, offer) = one.local_side(1, 0, None).unwrap();
    let error = apart.local_side(1, 0, Some(&offer)).err().unwrap();
    assert!(error.contains("network"), "{error}");
}
