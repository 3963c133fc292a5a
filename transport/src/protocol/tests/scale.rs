//! What a rank of a large job holds.

use super::*;

/// Rank 0 of a job, connected to these peers in this order, after a message each way with each.
fn connected_to(size: usize, peers: impl Iterator<Item = usize>) -> Job {
    let nic = Fabric::new(0, Limits::MOST, false);
    let links = |settings| rig::rdma_links(settings, nic.rails(&[0]), usize::MAX, size - 1);
    let own = Engine::for_tests(0, size, links(Settings::default()));
    // The peers share one, since each would take a descriptor. Each would like a full ring.
    let theirs = links(Settings { ring_size: Some(256 << 10), ..Settings::default() });
    let mut job = Job { ranks: vec![own], nic, rng: Rng::with_seed(0) };
    let (source, mut transfers) = (Buffer::plain(200).filled(&mut job.rng), Vec::new());
    for peer in peers {
        let flip = peer % 2;
        let links = [&*job.ranks[0].core.links, &*theirs];
        let (mut ends, _) = rig::connections([links[flip], links[1 - flip]], 0);
        ends.rotate_left(flip);
        let (index, sides) = (job.ranks.len(), ends.into_iter());
        job.ranks.push(Engine::for_tests(1, 2, theirs.clone()));
        for (end, (rank, peer)) in sides.zip([(0, peer), (index, 0)]) {
            job.ranks[rank].on_opened(peer, end, None);
            let target = Buffer::plain(source.len());
            assert!(job.send(rank, peer, 0, &source, Mode::Standard).unwrap().is_immediate());
            transfers.push((rank, job.receive(rank, Some(peer), None, &target).unwrap(), target));
        }
    }
    for _ in 0..30 {
        job.nic.tick();
        job.ranks.iter_mut().for_each(|rank| _ = rank.poll(1));
    }
    for (rank, request, target) in transfers {
        assert!(job.ranks[rank].requests().is_done(&request) && target.holds(&source));
    }
    job
}

#[test]
fn an_all_to_all_of_1024_ranks_pins_at_most_64_mib_a_rank() {
    let pinned = connected_to(1024, 1..1024).nic.pinned_bytes(0);
    println!("{} KiB", pinned >> 10);
    assert!((32 << 20..=64 << 20).contains(&pinned), "{pinned} bytes");
}

#[test]
fn among_16384_ranks_a_stencil_has_the_full_eager_limit() {
    // The partners of a barrier, in both directions, and only then the 26 neighbours.
    let partners = (0..14).flat_map(|bit| [1 << bit, 16383 - (1 << bit)]);
    let neighbours = || 5000..5026;
    let mut job = connected_to(16384, partners.chain(neighbours()));
    for peer in neighbours() {
        let channel = job.ranks[0].peers.channel(peer).unwrap();
        assert_eq!(channel.connection.thresholds.eager, 32 << 10);
    }
    assert!(job.nic.pinned_bytes(0) < 32 << 20);
}
