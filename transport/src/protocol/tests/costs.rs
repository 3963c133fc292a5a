//! Costs that do not vary with the machine.

use super::*;

#[test]
fn a_short_message_takes_one_write_and_a_fraction_of_a_completion() {
    let buffers = [(); 2].map(|()| Buffer::plain(8));
    let mut job = Job::new(0, 2, Sizes::USUAL);
    for round in 0..20_000 {
        job.transfer(round % 2, &buffers[0], &buffers[1]);
    }
    let counters = job.ranks[0].counters();
    assert_eq!((counters.messages_sent, counters.work_requests), (10_000, 10_000));
    assert!(counters.completions <= 10_000 / 16, "{counters:?}");
}

#[test]
fn queued_frames_share_a_write() {
    let buffer = Buffer::plain(8);
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let sends: Vec<_> =
        (0..3000).map(|_| job.send(0, 1, 0, &buffer, Mode::Standard).unwrap()).collect();
    sends.into_iter().for_each(|send| assert!(job.wait(0, send).is_ok()));
    let counters = job.ranks[0].counters();
    assert!(counters.work_requests < 300, "{counters:?}");
}

#[test]
fn long_rows_are_gathered_and_not_packed() {
    let source = Buffer::rows(64, 16 << 10, 16 << 10).filled(&mut Rng::with_seed(0));
    let target = Buffer::plain(source.len());
    let mut job = Job::new(0, 2, Sizes::USUAL);
    job.transfer(0, &source, &target);
    let counters = job.ranks[0].counters();
    assert_eq!((counters.data_work_requests, counters.packed_bytes), (2, 0));
}

#[test]
fn a_long_message_is_read_with_no_work_at_its_sender() {
    let source = Buffer::plain(100_000).filled(&mut Rng::with_seed(0));
    let target = Buffer::plain(source.len());
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let _guards = [job.pin(0, &source), job.pin(1, &target)];
    let send = job.send(0, 1, 0, &source, Mode::Standard).unwrap();
    let receive = job.receive(1, Some(0), None, &target).unwrap();
    for _ in 0..100 {
        job.nic.tick();
        job.ranks[1].poll(1);
    }
    assert!(job.ranks[1].test(&receive) && target.holds(&source));
    job.wait(0, send).unwrap();
    // An RTS; a read and an ACK.
    assert_eq!([0, 1].map(|rank| job.ranks[rank].counters().work_requests), [1, 2]);
}

#[test]
fn with_no_cached_registration_only_a_long_message_is_registered() {
    for (bytes, registrations, packed) in [(500_000, 0, 500_000), (600_000, 1, 0)] {
        let source = Buffer::plain(bytes).filled(&mut Rng::with_seed(0));
        let target = Buffer::plain(bytes);
        let mut job = Job::new(0, 2, Sizes::USUAL);
        job.transfer(0, &source, &target);
        let [sender, receiver] = [0, 1].map(|rank| job.ranks[rank].counters());
        assert_eq!([sender.registrations, receiver.registrations], [registrations; 2]);
        assert_eq!(sender.packed_bytes, packed);
    }
}

#[test]
fn a_registration_is_kept_only_while_its_pin_guard_lives() {
    let (source, target) = (Buffer::rows(16, 32 << 10, 32 << 10), Buffer::plain(512 << 10));
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let guard = job.pin(0, &source);
    let mut registrations_after_three = |source: &Buffer| {
        (0..3).for_each(|_| job.transfer(0, source, &target));
        job.ranks[0].counters().registrations
    };
    assert_eq!(registrations_after_three(&source), 1);
    drop(guard);
    assert_eq!(registrations_after_three(&source), 4);
}

#[test]
fn payload_that_nobody_asks_for_stays_with_its_sender_past_the_bound() {
    let (source, target) = (Buffer::plain(4096), Buffer::plain(4096));
    let mut job = Job::new(0, 2, Sizes::USUAL);
    let sends: Vec<_> =
        (0..2000).map(|tag| job.send(0, 1, tag, &source, Mode::Standard).unwrap()).collect();
    // The last envelope gets through behind all the others.
    let last = job.receive(1, Some(0), Some(1999), &target).unwrap();
    job.wait(1, last).unwrap();
    let bound = Sizes::USUAL.unexpected_limit + Sizes::USUAL.slots * 64;
    assert!(job.ranks[0].counters().packed_bytes <= bound as u64);

    for _ in 0..1999 {
        let receive = job.receive(1, None, None, &target).unwrap();
        job.wait(1, receive).unwrap();
    }
    sends.into_iter().for_each(|send| assert!(job.wait(0, send).is_ok()));
    assert!(job.send(0, 1, 0, &source, Mode::Standard).unwrap().is_immediate());
}
