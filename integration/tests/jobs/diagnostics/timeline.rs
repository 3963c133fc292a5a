//! `RINGBELL_TRACE`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use ringbell::op::Sum;
use ringbell::{InPlace, Operation};
use ringbell_integration::{Link, on_every_link};
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Stalled, compute, show_process};

on_every_link!(one_file_has_the_messages_waits_and_collectives_of_all_ranks);

fn events(path: &Path) -> Vec<Value> {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn count(events: &[Value], rank: usize, phase: &str, name: Option<&str>) -> usize {
    let fits = |event: &&Value| event["pid"] == rank + 1 && event["ph"] == phase;
    events.iter().filter(fits).filter(|event| name.is_none_or(|name| event["name"] == name)).count()
}

fn one_file_has_the_messages_waits_and_collectives_of_all_ranks(link: Link) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("trace.json");
    fs::write(&path, "what an earlier job left\n".repeat(100_000)).unwrap();
    link.job(3).env("RINGBELL_TRACE", &path).run(|link| {
        let world = ringbell::init().unwrap();
        let (next, last) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
        for round in 0..link.pick(1500, 20) {
            let len = if round < 4 { [0, 100, 20_000, 200_000][round] } else { 8 };
            let (data, mut room) = (vec![0_u8; len], vec![0_u8; len]);
            world.send_recv(&data, next, &mut room, last, round as i32).unwrap();
        }
        for peer in [(next, last), (world.rank(), world.rank())] {
            world.send(&[1], peer.0, 0).unwrap();
            world.recv(&mut [0], peer.1, 0).unwrap();
        }
        (0..20).for_each(|_| world.barrier().unwrap());
        world.start(Operation::allreduce(InPlace, vec![1], Sum)).unwrap().wait().unwrap();
    });
    let events = events(&path);
    for rank in 0..3 {
        let count = |phase, name| count(&events, rank, phase, name);
        assert_eq!((count("M", Some("process_name")), count("B", Some("barrier"))), (1, 20));
        assert_eq!((count("b", Some("allreduce")), count("e", Some("allreduce"))), (1, 1));
        assert!(count("B", Some("wait")) > 0 && count("B", None) == count("E", None));
        assert!(count("X", Some("send")) > link.pick(1500, 20));
    }
    let named = |name| events.iter().filter(move |event| event["name"] == name);
    let mut sends: HashMap<_, _> = named("send").map(|send| (&send["bind_id"], send)).collect();
    for arrival in named("arrival") {
        let send = sends.remove(&arrival["bind_id"]).unwrap();
        let same =
            ["tag", "context", "bytes"].iter().all(|key| send["args"][key] == arrival["args"][key]);
        assert!(same && send["ts"].as_f64() <= arrival["ts"].as_f64(), "{send}, {arrival}");
    }
    assert!(sends.is_empty(), "{sends:?}");
}

#[test]
fn a_killed_job_leaves_a_trace_that_ends_in_its_last_wait() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("trace.json");
    let job = Link::Shm.job(2).env("RINGBELL_TRACE", &path).any_status();
    let mut stalled = Stalled::start(job, |_| {
        let world = ringbell::init().unwrap();
        if world.rank() == 0 {
            show_process();
            let _ = world.barrier();
        }
        compute();
    });
    let has = |part| fs::read_to_string(&path).is_ok_and(|text| text.contains(part));
    stalled.job.wait_until("the wait", |_| has("\"wait\"") && has("\"send\"") && has("rank 1 on"));
    // If rank 1 died first, that would end the wait.
    kill_process(stalled.shown_process(), Signal::KILL).unwrap();
    stalled.job.finish();
    let events = events(&path);
    assert_eq!([count(&events, 0, "B", Some("barrier")), count(&events, 0, "E", None)], [1, 0]);
}

#[test]
fn a_path_that_cannot_be_written_is_refused() {
    for (path, cause) in [("/nowhere/trace.json", "No such file"), ("/dev/null", "regular file")] {
        let job = Link::Shm.job(2).env("RINGBELL_TRACE", path).fails_with(101);
        let outcome = job.run(|_| drop(ringbell::init().unwrap()));
        outcome.assert_stderr("RINGBELL_TRACE").assert_stderr(cause);
    }
}

#[test]
fn a_job_goes_on_when_its_trace_has_no_more_room() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("trace.json");
    let job = Link::Shm.job(2).env("RINGBELL_TRACE", &path);
    let outcome = job.wrapper("trap '' XFSZ; ulimit -f 16384; exec \"$@\"").run(|_| {
        let world = ringbell::init().unwrap();
        let peer = 1 - world.rank();
        (0..40_000).for_each(|_| _ = world.send_recv(&[0], peer, &mut [0], peer, 0).unwrap());
    });
    outcome.assert_stderr("goes on without its trace");
    assert!(events(&path).len() > 1000);
}
