//! What a rank of a large job holds.

use super::*;

const EDGE: usize = 16;
const RANKS: usize = EDGE.pow(3);

/// The next rank along an axis of a periodic grid.
fn beyond(rank: usize, axis: usize) -> usize {
    let step = EDGE.pow(axis as u32);
    rank - rank / step % EDGE * step + (rank / step + 1) % EDGE * step
}

#[test]
fn a_stencil_rank_among_4096_holds_under_16_mib_of_rings() {
    // All ranks share one, since each would take a descriptor.
    let links = rig::links(Settings::default(), false, RANKS - 1);
    let ([chosen, _], _) = rig::connections([&*links; 2]);
    let nic = Nic::new(0, Limits { depth: 32, ..Sizes::USUAL.limits });
    let cache = nic.registration_cache(&links, usize::MAX);
    let ranks = (0..RANKS).map(|rank| Engine::for_tests(rank, RANKS, links.clone())).collect();
    let mut job = Job { ranks, nic, rng: Rng::with_seed(0) };

    // Every rank has its six faces. Rank 0 has edges and corners too, and the partners of an allreduce.
    let faces = (0..RANKS).flat_map(|rank| (0..3).map(move |axis| (rank, beyond(rank, axis))));
    let around = (0..RANKS)
        .filter(|rank| [1, EDGE, EDGE * EDGE].iter().all(|step| (rank / step + 1) % EDGE < 3));
    let further = around.chain((0..RANKS.ilog2()).map(|bit| 1 << bit)).map(|rank| (0, rank));
    let (source, mut transfers) = (Buffer::plain(200).filled(&mut job.rng), Vec::new());
    for (one, other) in faces.chain(further) {
        if one == other || job.ranks[one].peers.channel(other).is_some() {
            continue;
        }
        let ends = job.nic.connect([&cache; 2], [*chosen.rings.ours(); 2], Sizes::USUAL.thresholds);
        for (connection, (rank, peer)) in ends.into_iter().zip([(one, other), (other, one)]) {
            job.ranks[rank].on_opened(peer, connection, None);
            let target = Buffer::plain(source.len());
            assert!(job.send(rank, peer, 0, &source, Mode::Standard).unwrap().is_immediate());
            transfers.push((rank, job.receive(rank, Some(peer), None, &target).unwrap(), target));
        }
    }
    for _ in 0..100 {
        job.nic.tick();
        transfers.retain(|(rank, request, target)| {
            job.ranks[*rank].poll(1);
            let done = job.ranks[*rank].requests().is_done(request);
            assert!(!done || target.holds(&source));
            !done
        });
    }
    assert!(transfers.is_empty(), "the exchange hangs");

    // Its own ring, and the copy of the peer's from which it writes.
    let pages = |shape: &Shape| shape.bytes().next_multiple_of(rustix::param::page_size());
    let ring_bytes = |engine: &Engine| -> usize {
        let rings = engine.peers.channels().map(|channel| &channel.connection.rings);
        rings.map(|rings| pages(rings.ours()) + pages(rings.theirs())).sum()
    };
    let most = job.ranks.iter().map(ring_bytes).max().unwrap();
    println!("{} peers, {} KiB", job.ranks[0].peers.open.len(), most >> 10);
    assert!(job.ranks[0].peers.open.len() == 26 + 9 && most < 16 << 20, "{most} bytes");
}
