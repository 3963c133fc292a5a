//! Random traffic in all directions, checked against what was sent.

use std::collections::VecDeque;

use super::*;
use crate::base::Error;

const MESSAGES: usize = 120;

fn random_buffer(rng: &mut Rng, about: usize) -> Buffer {
    if rng.bool() || about == 0 {
        return Buffer::plain(about);
    }
    let row = rng.usize(1..=about.min(200));
    Buffer::rows(about.div_ceil(row), row, rng.usize(1..20))
}

struct Transfer {
    from: usize,
    to: usize,
    tag: i32,
    source: Buffer,
    target: Buffer,
    send: Option<crate::base::Result<Request>>,
    receive: Option<crate::base::Result<Request>>,
}

fn random_transfers(rng: &mut Rng, size: usize) -> Vec<Transfer> {
    let transfer = |_| {
        let longest = [1, 42, 42, 400, 1200, 20_000][rng.usize(..6)];
        let len = rng.usize(..longest);
        let source = random_buffer(rng, len).filled(rng);
        let room = if rng.u8(..8) == 0 { rng.usize(..=len) } else { source.len() + rng.usize(..3) };
        let (from, to, tag) = (rng.usize(..size), rng.usize(..size), rng.i32(0..3));
        Transfer {
            from,
            to,
            tag,
            source,
            target: random_buffer(rng, room),
            send: None,
            receive: None,
        }
    };
    (0..MESSAGES).map(transfer).collect()
}

/// Starts the sends in order and the receives in order, each side in batches and at its own pace.
/// So every receive must get its own send, whether or not it names the tag.
fn start(job: &mut Job, transfers: &mut [Transfer], mut midway: impl FnMut(&mut Job)) {
    let mut unstarted = [(); 2].map(|()| VecDeque::from_iter(0..transfers.len()));
    while unstarted.iter().any(|side| !side.is_empty()) {
        let side = job.rng.usize(..2);
        for _ in 0..job.rng.usize(1..40) {
            let Some(next) = unstarted[side].pop_front() else {
                break;
            };
            let Transfer { from, to, tag, source, target, send, receive } = &mut transfers[next];
            if side == 0 {
                let mode = if job.rng.u8(..10) == 0 { Mode::Synchronous } else { Mode::Standard };
                *send = Some(job.send(*from, *to, *tag, source, mode));
            } else {
                let tag = job.rng.bool().then_some(*tag);
                *receive = Some(job.receive(*to, Some(*from), tag, target));
            }
        }
        (0..job.rng.usize(..300)).for_each(|_| job.step());
        midway(job);
    }
}

/// Waits for a transfer, checks it if it got through, and returns whether it did.
fn arrived(job: &mut Job, transfer: &mut Transfer) -> bool {
    let sent = transfer.send.take().unwrap().and_then(|send| job.wait(transfer.from, send));
    let received =
        transfer.receive.take().unwrap().and_then(|receive| job.wait(transfer.to, receive));
    let Transfer { from, tag, source, target, .. } = transfer;
    match received {
        Ok(status) => {
            assert_eq!(status, crate::base::Status::new(*from, *tag, source.len()));
            assert!(source.len() <= target.len());
        }
        Err(Error::Truncated { bytes, capacity, .. }) => {
            assert_eq!((bytes, capacity), (source.len(), target.len()));
            assert!(bytes > capacity);
        }
        Err(Error::Peer { rank, .. }) if rank == *from => return false,
        Err(other) => panic!("{other}"),
    }
    assert!(target.holds(source), "wrong bytes");
    sent.is_ok()
}

#[test]
fn every_byte_arrives_through_torn_writes_full_rings_and_wrap_around() {
    let mut stalls = [0; 2];
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (size, sizes) = (rng.usize(2..4), Sizes::tight(&mut rng));
        let mut transfers = random_transfers(&mut rng, size);
        let mut job = Job::new(seed, size, sizes);
        job.nic.refuse_registrations([0, 30][rng.usize(..2)]);
        println!("seed {seed}: {sizes:?}");
        start(&mut job, &mut transfers, |_| ());
        assert!(transfers.iter_mut().all(|transfer| arrived(&mut job, transfer)));
        assert_eq!(job.nic.registrations(), 0, "a registration outlived its transfer");
        (0..2).for_each(|rank| stalls[rank] += job.ranks[rank].counters().ring_stalls);

        job.ranks.iter_mut().for_each(|rank| assert!(rank.begin_to_finish()));
        job.run_until(|ranks| {
            ranks.iter_mut().filter_map(|rank| rank.has_flushed(drop).then_some(())).count() == size
        });
    }
    assert!(stalls.iter().all(|&stalls| stalls > 1000), "rings were seldom full: {stalls:?}");
}

#[test]
fn cutting_one_of_two_rails_loses_no_message_and_delivers_none_twice() {
    let mut failovers = 0;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut transfers = random_transfers(&mut rng, 2);
        let sizes = Sizes { networks: &[0, 1], ..Sizes::tight(&mut rng) };
        let (mut job, network) = (Job::new(seed, 2, sizes), rng.u8(..2));
        println!("seed {seed}: {sizes:?}");
        start(&mut job, &mut transfers, |job| {
            if job.rng.u8(..4) == 0 {
                job.nic.cut(Some(network));
            }
            job.ranks[job.rng.usize(..2)].arm();
        });
        assert!(transfers.iter_mut().all(|transfer| arrived(&mut job, transfer)));
        (0..1000).for_each(|_| job.step());
        assert!(job.ranks.iter().all(|rank| rank.unmatched().next().is_none()));
        failovers += job.ranks[0].counters().failovers;
    }
    assert!(failovers > 150, "{failovers}");
}

#[test]
fn a_failed_link_fails_what_depends_on_it_and_delivers_nothing_wrong() {
    let (mut delivered, mut failed) = (0, 0);
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut transfers = random_transfers(&mut rng, 2);
        let mut job = Job::new(seed, 2, Sizes::tight(&mut rng));
        println!("seed {seed}");
        start(&mut job, &mut transfers, |job| {
            if job.rng.u8(..8) == 0 {
                job.nic.cut(None);
            }
        });
        job.nic.cut(None);
        // A queue pair notices only when it writes. For an idle one, that is the control plane's job.
        let last = Buffer::plain(0);
        let _last_sends = [0, 1].map(|rank| job.send(rank, 1 - rank, 9, &last, Mode::Synchronous));
        (0..1000).for_each(|_| job.step());
        for rank in 0..2 {
            job.ranks[rank]
                .on_closed(1 - rank, crate::connect::CloseReason::Failed("it hung up".into()));
        }
        for transfer in transfers.iter_mut().filter(|transfer| transfer.from != transfer.to) {
            *if arrived(&mut job, transfer) { &mut delivered } else { &mut failed } += 1;
        }
        assert_eq!(job.nic.registrations(), 0, "a buffer was handed back while it was registered");
    }
    assert!(delivered > 500 && failed > 500, "{delivered} delivered, {failed} failed");
}

#[test]
fn a_failed_write_names_the_peer_and_the_cause_now_and_later() {
    let buffer = Buffer::plain(100_000);
    let mut job = Job::new(0, 2, Sizes::USUAL);
    job.nic.cut(None);
    let wildcard = job.receive(0, None, None, &buffer).unwrap();
    let send = job.send(0, 1, 0, &buffer, Mode::Standard).unwrap();
    let errors = [
        job.wait(0, send).unwrap_err(),
        job.wait(0, wildcard).unwrap_err(),
        job.send(0, 1, 0, &buffer, Mode::Standard).unwrap_err(),
        job.receive(0, Some(1), None, &buffer).unwrap_err(),
    ];
    for error in errors {
        let host = crate::base::host_name();
        let expected = format!("rank 1 is out of reach: the model's cable is cut (host {host})");
        assert_eq!(error.to_string(), expected);
    }
}

#[test]
fn a_finished_rank_fails_only_those_who_wait_for_it() {
    let mut rng = Rng::with_seed(0);
    let (long, target) = (Buffer::plain(100_000).filled(&mut rng), Buffer::plain(100_000));
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let parting = job.send(1, 0, 1, &long, Mode::Standard).unwrap();
    job.ranks[1].requests_mut().detach(parting, Box::new(()));
    let unwanted = job.send(0, 1, 0, &long, Mode::Standard).unwrap();
    let [cancelled, awaited] = [(); 2].map(|()| job.receive(0, Some(1), Some(0), &target).unwrap());

    job.ranks[1].begin_to_finish();
    job.run_until(|ranks| !ranks[1].has_flushed(drop) && ranks[0].is_unmatchable(&cancelled));
    assert!(job.ranks[0].cancel(&cancelled) && job.wait(0, cancelled).unwrap().cancelled);
    for request in [unwanted, awaited] {
        assert!(job.wait(0, request).unwrap_err().to_string().contains("it has finished"));
    }
    let receive = job.receive(0, Some(1), Some(1), &target).unwrap();
    job.wait(0, receive).unwrap();
    assert!(target.holds(&long));
    job.run_until(|ranks| ranks[1].has_flushed(drop));
}

#[test]
fn the_hang_report_knows_the_context_of_an_unexpected_message() {
    let (source, target) = (Buffer::plain(100_000), Buffer::plain(100_000));
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let to = Envelope::untyped(7, 1, 0);
    let from = Pattern { context: 7, rank: None, tag: None };
    let _send = job.ranks[0].send(buffer_ref(&source.raw), to, Mode::Standard).unwrap();
    job.run_until(|ranks| ranks[1].probe(from, false).unwrap().is_some());
    let receive = job.ranks[1].receive(buffer_ref(&target.raw), from).unwrap();
    assert_eq!(job.ranks[1].core.requests[receive.0].context, 7);
}

#[test]
fn a_goodbye_that_is_not_confirmed_names_its_peer_in_the_hang_report() {
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let leaver = &mut job.ranks[0];
    leaver.begin_to_finish();
    let mut awaited = Vec::new();
    assert!(!leaver.has_flushed(|peer| awaited.push(peer)));
    assert_eq!(awaited, [1]);
}

#[test]
fn a_rank_that_is_finishing_keeps_its_connection_when_a_collective_is_aborted() {
    let mut job = Job::new(0, 3, Sizes::USUAL);
    job.ranks[1].begin_to_finish();
    job.run_until(|ranks| ranks[1].has_flushed(drop) && ranks[0].check(0, 1).is_err());
    job.ranks[0].fail_collective(1, 0..=i32::MAX, &crate::base::Error::Resource("enough".into()));
    [1, 2].into_iter().for_each(|peer| job.ranks[0].stop_waiting_for(peer));
    assert_eq!([1, 2].map(|peer| job.ranks[0].peers.channel(peer).is_some()), [true, false]);
}
