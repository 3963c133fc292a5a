//! Waking a rank that sleeps on its completion channel.

use super::*;

/// Lets the fabric deliver all that is in flight, while no rank polls.
fn drain(job: &Job) {
    (0..200).for_each(|_| job.nic.tick());
}

#[test]
fn the_first_frame_wakes_a_sleeper_and_no_other_costs_a_completion() {
    let buffer = Buffer::plain(8);
    let mut job = Job::new(0, 2, Sizes::USUAL);
    for round in 0..300 {
        // Its own completions would wake it too.
        let is_quiet = |job: &mut Job| {
            job.ranks[1].arm();
            let before = job.nic.notifications(1);
            drain(job);
            job.nic.notifications(1) == before
        };
        assert!((0..3).any(|_| is_quiet(&mut job)), "it cannot fall asleep in round {round}");
        let before = job.nic.notifications(1);
        for _ in 0..2 {
            assert!(job.send(0, 1, 0, &buffer, Mode::Standard).unwrap().is_immediate());
            drain(&job);
            job.ranks[0].poll(1);
            assert_eq!(job.nic.notifications(1) - before, 1);
            job.ranks[1].core.links.arm();
        }
        for _ in 0..2 {
            let receive = job.receive(1, Some(0), None, &buffer).unwrap();
            job.wait(1, receive).unwrap();
        }
    }
}

#[test]
fn idle_ranks_do_not_wake_each_other() {
    let mut job = Job::new(0, 2, Sizes::USUAL);
    for _ in 0..10 {
        job.ranks.iter_mut().for_each(Engine::arm);
        drain(&job);
    }
    assert_eq!([0, 1].map(|rank| job.ranks[rank].counters().work_requests), [1, 1]);
    assert_eq!([0, 1].map(|port| job.nic.notifications(port)), [0, 0]);
    job.ranks[0].wake(1);
    drain(&job);
    assert_eq!(job.nic.notifications(1), 1);
}
