//! Puts and gets, during which the target's engine is never polled.

use super::*;
use crate::link::{Direction, RemoteBuffer, Started, Transfer};
use crate::memory::{Region, RemoteKey};
use crate::verbs::Atomic;

/// Opens a buffer as rank 1's window. The tests drop the result before the buffer.
fn expose(job: &Job, window: &Buffer) -> Region {
    let span = window.memory.as_ptr_range();
    rig::expose(&job.ranks[1].core.links, span.start as usize..span.end as usize)
}

fn start(
    job: &mut Job,
    direction: Direction,
    ours: &Buffer,
    theirs: &Buffer,
    key: RemoteKey,
) -> Started {
    let (local, remote) =
        (buffer_ref(&ours.raw), &RemoteBuffer::unmapped(theirs.raw.clone(), Some(key)));
    let (range, key) = (0..ours.len().min(theirs.len()), None);
    job.ranks[0]
        .start_transfer(1, Transfer { direction, local, remote, range, key, is_message: false })
}

fn number(started: Started) -> u64 {
    let Started::Posted { number, .. } = started else { panic!("{started:?}") };
    number
}

/// Only the fabric and the origin move.
fn complete(job: &mut Job, number: u64) -> crate::base::Result<()> {
    for _ in 0..MOST_STEPS {
        if job.ranks[0].poll_transfers(1)? >= number {
            return Ok(());
        }
        job.nic.tick();
        job.ranks[0].poll(1);
    }
    panic!("the transfer hangs");
}

fn any_buffer(rng: &mut Rng) -> Buffer {
    let row = 1 + rng.usize(..[8, 300, 50_000][rng.clone().usize(..3)]);
    Buffer::rows(1 + rng.usize(..(100_000 / row).min(40)), row, rng.usize(..2) * rng.usize(..50))
}

#[test]
fn any_layouts_arrive_whatever_the_limits_and_beside_messages() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let locked_memory = [usize::MAX, 1 << 20, 200 << 10][rng.usize(..3)];
        let sizes = Sizes { locked_memory, ..Sizes::tight(&mut rng) };
        let mut job = Job::new(seed, 2, sizes);
        let messages = [any_buffer(&mut rng).filled(&mut rng), Buffer::plain(100_000)];
        let mut transfers = Vec::new();
        for _ in 0..6 {
            let (from, to) = (any_buffer(&mut rng).filled(&mut rng), any_buffer(&mut rng));
            let direction = [Direction::ToPeer, Direction::FromPeer][rng.usize(..2)];
            let window = expose(&job, if direction == Direction::ToPeer { &to } else { &from });
            transfers.push((window, direction, from, to));
        }

        let mut numbers = Vec::new();
        for (window, direction, from, to) in &transfers {
            let (ours, theirs) =
                if *direction == Direction::ToPeer { (from, to) } else { (to, from) };
            numbers.push(number(start(&mut job, *direction, ours, theirs, window.remote_key())));
            job.nic.refuse_registrations([0, 50][seed as usize % 2]);
        }
        let send = job.send(0, 1, 0, &messages[0], Mode::Standard).unwrap();
        if seed % 3 == 0 && sizes.networks.len() > 1 {
            (0..rng.usize(..30)).for_each(|_| job.step());
            job.nic.cut(Some(rng.u8(..2)));
        }
        let receive = job.receive(1, Some(0), None, &messages[1]).unwrap();
        for (number, (_, _, from, to)) in numbers.into_iter().zip(&transfers) {
            complete(&mut job, number).unwrap();
            assert!(to.holds(from), "seed {seed}, transfer {number}");
        }
        job.wait(1, receive).unwrap();
        job.wait(0, send).unwrap();
        assert!(messages[1].holds(&messages[0]));
    }
}

#[test]
fn a_put_is_one_write_and_a_get_one_read() {
    for (bytes, registrations) in [(8, 0), (16 << 10, 0), (1 << 20, 2)] {
        let source = Buffer::plain(bytes).filled(&mut Rng::with_seed(0));
        let (memory, copy) = (Buffer::plain(bytes), Buffer::plain(bytes));
        let mut job = Job::new(0, 2, Sizes::USUAL);
        let window = expose(&job, &memory);
        for (direction, ours) in [(Direction::ToPeer, &source), (Direction::FromPeer, &copy)] {
            let started = start(&mut job, direction, ours, &memory, window.remote_key());
            complete(&mut job, number(started)).unwrap();
        }
        assert!(copy.holds(&source));
        let counters = job.ranks[0].counters();
        assert_eq!((counters.remote_writes, counters.remote_reads), (1, 1));
        assert_eq!((counters.work_requests, counters.messages_sent), (2, 0));
        assert_eq!(counters.registrations, registrations);
    }
}

#[test]
fn a_short_put_frees_its_buffer_at_once_unless_it_says_otherwise() {
    let windows: Vec<_> = (0..200).map(|_| Buffer::plain(1000)).collect();
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let regions: Vec<_> = windows.iter().map(|window| expose(&job, window)).collect();
    let source = |seed| Buffer::plain(1000).filled(&mut Rng::with_seed(seed as u64));
    let mut kept = Vec::new();
    for (seed, (window, region)) in windows.iter().zip(&regions).enumerate() {
        let mut source = source(seed);
        match start(&mut job, Direction::ToPeer, &source, window, region.remote_key()) {
            Started::Posted { uses_buffer: false, .. } => source.memory.fill(0),
            _ => kept.push(source),
        }
    }
    assert!((100..150).contains(&kept.len()), "{} did not fit the ring", kept.len());
    complete(&mut job, 200).unwrap();
    assert!(windows.iter().enumerate().all(|(seed, window)| window.holds(&source(seed))));
}

#[test]
fn nothing_is_touched_after_a_fault_or_once_a_window_is_withdrawn() {
    for seed in 0..40 {
        let (direction, withdraws) =
            ([Direction::ToPeer, Direction::FromPeer][seed as usize % 2], seed % 4 < 2);
        let mut buffers =
            [(); 2].map(|()| Buffer::rows(50, 2000, 8).filled(&mut Rng::with_seed(seed)));
        let mut job = Job::new(seed, 2, Sizes::USUAL);
        let window = expose(&job, &buffers[1]);
        let started = start(&mut job, direction, &buffers[0], &buffers[1], window.remote_key());
        job.nic.tick();
        if withdraws {
            drop(window);
            buffers[1].memory.fill(1);
        } else {
            job.nic.cut(None);
        }
        let failed = complete(&mut job, number(started));
        assert!(matches!(failed, Err(crate::base::Error::Peer { rank: 1, .. })), "{failed:?}");
        buffers[0].memory.fill(2);
        (0..100).for_each(|_| job.step());
        assert!(buffers[0].memory.iter().all(|&byte| byte == 2));
        assert!(!withdraws || buffers[1].memory.iter().all(|&byte| byte == 1));
    }
}

#[test]
fn with_no_locked_memory_the_link_refuses() {
    let buffers = [(); 2].map(|()| Buffer::plain(8));
    let mut job = Job::new(0, 2, Sizes { locked_memory: 32 << 10, ..Sizes::USUAL });
    let window = expose(&job, &buffers[1]);
    let started = start(&mut job, Direction::ToPeer, &buffers[0], &buffers[1], window.remote_key());
    assert_eq!(started, Started::Refused);
}

#[test]
fn atomics_are_done_by_the_device_and_only_where_it_is_the_only_one() {
    for networks in [&[0][..], &[0, 1]] {
        let (mut memory, mut olds) = (Buffer::plain(8), [0_u64; 3]);
        memory.memory.fill(0);
        let mut job = Job::new(0, 2, Sizes { networks, ..Sizes::USUAL });
        let window = expose(&job, &memory);
        let word = (memory.memory.as_ptr().addr(), window.remote_key());
        let swap = |expected, new| Atomic::CompareSwap { expected, new };
        for (atomic, old) in
            [Atomic::FetchAdd(5), swap(4, 9), swap(5, 7)].into_iter().zip(&mut olds)
        {
            let old = RawBuffer::contiguous((&raw mut *old).cast(), 8);
            match job.ranks[0].start_atomic(1, atomic, buffer_ref(&old), word) {
                started if networks.len() > 1 => assert_eq!(started, Started::Refused),
                started => complete(&mut job, number(started)).unwrap(),
            }
        }
        let expected = if networks.len() > 1 { ([0; 3], 0) } else { ([0, 5, 5], 7) };
        assert_eq!((olds, bytemuck::pod_read_unaligned::<u64>(&memory.memory[..8])), expected);
        assert_eq!(job.ranks[1].counters().work_requests, 0);
    }
}
