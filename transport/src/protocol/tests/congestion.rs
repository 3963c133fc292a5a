//! The limit on unexpected messages blocks no sender for good, however its receiver polls.

use std::time::{Duration, Instant};

use super::*;

const LIMIT: usize = 16 << 10;

/// Rank 1 is over its limit, with `count` messages of tag 0, and rank 0 knows that.
fn congested_job(source: &Buffer, count: usize) -> Job {
    let mut job = Job::new(0, 2, Sizes { unexpected_limit: LIMIT, ..Sizes::USUAL });
    for _ in 0..count {
        let send = job.send(0, 1, 0, source, Mode::Standard).unwrap();
        job.wait(0, send).unwrap();
    }
    settle(&mut job);
    job.transfer(1, source, &Buffer::plain(source.len()));
    assert!(job.ranks[1].is_congested());
    job
}

fn settle(job: &mut Job) {
    (0..2000).for_each(|_| job.step());
}

fn take(job: &mut Job, tag: i32, target: &Buffer) {
    let receive = job.receive(1, Some(0), Some(tag), target).unwrap();
    job.wait(1, receive).unwrap();
}

/// How many gaps of `millis` between rank 1's polls it takes to raise the limit, up to 50.
fn gaps_until_raised(job: &mut Job, millis: u32, mut in_gap: impl FnMut(&mut Job)) -> Option<u32> {
    let start = Instant::now();
    (0..=50).find(|gaps| {
        in_gap(job);
        job.ranks[1].watch_congestion(start + Duration::from_millis(1) * millis * *gaps);
        !job.ranks[1].is_congested()
    })
}

#[test]
fn a_send_that_has_not_heard_of_the_raise_needs_no_receive() {
    let source = Buffer::plain(8).filled(&mut Rng::with_seed(0));
    let mut job = congested_job(&source, 100);
    gaps_until_raised(&mut job, 100, |_| ()).unwrap();
    let send = job.send(0, 1, 1, &source, Mode::Standard).unwrap();
    assert!(!send.is_immediate());
    job.wait(0, send).unwrap();
    let target = Buffer::plain(8);
    take(&mut job, 1, &target);
    assert!(target.holds(&source));
}

#[test]
fn receives_that_make_room_release_the_oldest_sends_that_fit() {
    let (source, target) = (Buffer::plain(4096), Buffer::plain(4096));
    let mut job = congested_job(&source, 4);
    let sends = [(); 3].map(|()| job.send(0, 1, 1, &source, Mode::Standard).unwrap());
    for room in 0..=3 {
        settle(&mut job);
        let done = sends.each_ref().map(|send| job.ranks[0].test(send));
        assert_eq!(done, [0, 1, 2].map(|send| send < room));
        take(&mut job, 0, &target);
    }
}

#[test]
fn the_limit_rises_for_a_receiver_that_takes_nothing_however_seldom_it_polls() {
    let source = Buffer::plain(8);
    for (millis, gaps) in [(5, None), (20, Some(26)), (250, Some(3)), (60_000, Some(6))] {
        let mut job = congested_job(&source, 100);
        assert_eq!(gaps_until_raised(&mut job, millis, |_| ()), gaps, "{millis} ms apart");
    }
}

#[test]
fn the_limit_rises_for_a_receiver_that_takes_only_other_messages() {
    let (source, target) = (Buffer::plain(8), Buffer::plain(8));
    for (millis, gaps) in [(20, 26), (600, 6)] {
        let other_message = |job: &mut Job| {
            let send = job.send(0, 1, 1, &source, Mode::Standard).unwrap();
            settle(job);
            take(job, 1, &target);
            job.wait(0, send).unwrap();
        };
        let mut job = congested_job(&source, 100);
        assert_eq!(gaps_until_raised(&mut job, millis, other_message), Some(gaps));
    }
}

#[test]
fn the_limit_stays_for_a_receiver_that_drains_its_queue() {
    let (source, target) = (Buffer::plain(8), Buffer::plain(8));
    for (millis, count) in [(20, 200), (600, 1000)] {
        let mut job = congested_job(&source, count);
        assert_eq!(gaps_until_raised(&mut job, millis, |job| take(job, 0, &target)), None);
    }
}

#[test]
fn separate_spells_over_the_limit_do_not_add_up() {
    let (source, target) = (Buffer::plain(4096), Buffer::plain(4096));
    let mut job = congested_job(&source, 4);
    // From now on only the newest message exceeds the limit, and only that one is taken.
    take(&mut job, 0, &target);
    let mut is_first = true;
    let exceed_again = |job: &mut Job| {
        if !std::mem::take(&mut is_first) {
            take(job, 1, &target);
        }
        let send = job.send(0, 1, 1, &source, Mode::Standard).unwrap();
        job.wait(0, send).unwrap();
        settle(job);
    };
    assert_eq!(gaps_until_raised(&mut job, 250, exceed_again), None);
}
