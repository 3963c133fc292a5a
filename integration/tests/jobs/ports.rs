//! The choice of RDMA ports, and their faults, on the simulated adapter.

use std::time::Duration;

use ringbell::Communicator;
use ringbell_integration::sim::Fabric;
use ringbell_integration::{Job, Link, await_post, launcher, launcher_rank, post};
use serde_json::{Value, json};

use crate::environment::join_and_exercise;

const MESSAGE: usize = 1 << 20;
const MESSAGES: usize = 16;

/// A job with a host for each rank, on which `devices` are as in `SIM_DEVICES`.
fn hosts(count: usize, devices: &str) -> Job {
    let job = Link::Sim.job(count).env("SIM_RANKS_PER_HOST", "1").env("SIM_DEVICES", devices);
    job.env("RINGBELL_PEER_TIMEOUT", "5")
}

/// Sends long messages from rank 0 to rank 1, which checks them. `halfway` runs on rank 0.
fn stream(halfway: impl Fn()) -> Communicator {
    let world = ringbell::init().unwrap();
    for number in 0..MESSAGES {
        let sent = Vec::from_iter((0..MESSAGE / 8).map(|at| (number * MESSAGE + at) as u64));
        if world.rank() == 0 {
            if number == MESSAGES / 2 {
                halfway();
            }
            world.send(&sent, 1, 0).unwrap();
        } else {
            let mut received = vec![0; sent.len()];
            world.recv(&mut received, 0, 0).unwrap();
            assert!(received == sent, "message {number} changed");
        }
    }
    world.barrier().unwrap();
    world
}

/// The percentage of a stream that each of the receiver's devices has read.
fn shares<const DEVICES: usize>(job: Job) -> [usize; DEVICES] {
    let fabric = Fabric::default();
    job.fabric(&fabric).run(|_| drop(stream(|| ())));
    std::array::from_fn(|at| 100 * fabric.counts(1, at).bytes as usize / (MESSAGE * MESSAGES))
}

#[test]
fn a_first_port_that_reaches_nobody_is_passed_over() {
    assert_eq!(shares(hosts(2, "0 1")), [0, 100]);
}

#[test]
fn isolated_networks_are_matched_however_they_are_cabled() {
    hosts(4, "1 2 3")
        .env("SIM_DEVICES_1", "3 1 2")
        .env("SIM_DEVICES_2", "2,3 1")
        .run(join_and_exercise);
}

#[test]
fn the_ranks_of_one_host_meet_on_isolated_networks() {
    Link::Sim.job(4).env("SIM_DEVICES", "1 2 3").run(join_and_exercise);
}

#[test]
fn a_stream_is_striped_over_two_ports_or_over_those_listed() {
    let is_half = |share| (40..=60).contains(&share);
    // The hosts share a kernel, so the receiver has local rank 1.
    assert_eq!(shares(hosts(2, "1 1 1")).map(is_half), [false, true, true]);
    let listed = hosts(2, "1 1 1").env("RINGBELL_DEVICE", "SIM2:1, sim0");
    assert_eq!(shares(listed).map(is_half), [true, false, true]);
}

#[test]
fn the_ranks_of_a_host_spread_over_its_devices() {
    let fabric = Fabric::default();
    let job = Link::Sim.job(4).env("SIM_RANKS_PER_HOST", "2").env("SIM_DEVICES", "1 1 1 1");
    job.fabric(&fabric).run(join_and_exercise);
    // By local rank, the first host takes devices 0 to 2, and the second 2, 3 and 0.
    // A probe writes one packet to each of four ports.
    let is_used = |host, device| fabric.counts(host, device).requests > 4;
    assert_eq!([0, 1, 2, 3].map(|device| is_used(0, device)), [true, true, true, false]);
    assert_eq!([0, 1, 2, 3].map(|device| is_used(1, device)), [true, false, true, true]);
}

#[test]
fn demanded_verbs_with_no_common_network_fail_on_every_rank_at_the_start() {
    let outcome = hosts(3, "1").env("SIM_DEVICES_2", "2").fails_with(1).run(|_| {
        println!("{}", ringbell::init().err().unwrap());
        post(&format!("failed {}", launcher_rank()), "");
        (0..3).for_each(|rank| _ = await_post(&format!("failed {rank}")));
        std::process::exit(1);
    });
    let cause = "RINGBELL_LINK is verbs, but no RDMA network joins all machines";
    assert_eq!(outcome.stdout.matches(cause).count(), 3, "{outcome}");
}

#[test]
fn a_limited_partition_key_is_passed_over() {
    hosts(2, "1").env("SIM_PKEYS", "7fff,8001").run(join_and_exercise);
}

#[test]
fn a_later_connection_uses_the_new_address_and_keys() {
    hosts(2, "1").run(|_| {
        let world = ringbell::init().unwrap();
        let (fabric, rank) = (Fabric::of_this_job(), world.rank());
        fabric.port(rank, 0, 1).readdress();
        fabric.port(rank, 0, 1).set_pkeys("7fff,8002");
        post(&format!("changed {rank}"), "");
        await_post(&format!("changed {}", 1 - rank));
        world.send_recv(&[1_u8], 1 - rank, &mut [0_u8], 1 - rank, 0).unwrap();
    });
}

#[test]
fn a_flap_is_survived() {
    hosts(2, "1").run(|_| {
        stream(|| {
            Fabric::of_this_job().port(1, 0, 1).down();
            std::thread::spawn(|| {
                std::thread::sleep(Duration::from_secs(2));
                Fabric::of_this_job().port(1, 0, 1).up();
            });
        });
    });
}

#[test]
fn overlapping_flaps_of_different_rails_are_survived() {
    hosts(2, "1 2").env("RINGBELL_PEER_TIMEOUT", "10").run(|_| {
        stream(|| {
            [0, 1].iter().for_each(|&end| Fabric::of_this_job().port(end, end, 1).down());
            std::thread::spawn(|| {
                std::thread::sleep(Duration::from_secs(5));
                [0, 1].iter().for_each(|&end| Fabric::of_this_job().port(end, end, 1).up());
            });
        });
    });
}

#[test]
fn a_message_leaves_a_dead_rail_while_its_sender_computes() {
    hosts(2, "1 2").run(|_| {
        let world = ringbell::init().unwrap();
        world.barrier().unwrap();
        if world.rank() == 0 {
            Fabric::of_this_job().port(0, 0, 1).down();
            world.send(&[7_u8], 1, 0).unwrap();
            ringbell_integration::await_event("received");
            assert_eq!(world.counters().failovers, 1);
        } else {
            world.recv(&mut [0_u8], 0, 0).unwrap();
            ringbell_integration::announce("received");
        }
    });
}

#[test]
fn a_rail_that_is_cut_changes_no_byte() {
    let outcome = hosts(2, "1 2").env("RINGBELL_LOG", "warn").run(|_| {
        stream(|| Fabric::of_this_job().port(0, 0, 1).down_after(MESSAGE));
    });
    outcome.assert_stderr("a rail failed");
}

#[test]
fn the_doctor_shows_once_which_ports_reach_which() {
    let doctor = |option| {
        let job = hosts(3, "1 2").env("SIM_DEVICES_1", "0 2").env("OPTION", option);
        job.wrapper(r#"exec "$1" doctor $OPTION"#).fails_with(1).start_program(launcher())
    };
    let [text, lines] = ["", "--json"].map(doctor).map(|job| job.finish());
    assert_eq!(text.stdout.matches("RDMA networks").count(), 1, "{text}");
    text.assert_stdout("Fault: sim0:1 on ").assert_stdout("reaches no other machine");

    let reports = lines.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let networks = reports.filter_map(|report| report["networks"].as_array().cloned()).flatten();
    let summary =
        |it: Value| json!([it["ports"].as_array().unwrap().len(), it["isolated"], it["used"]]);
    let expected = json!([[2, false, false], [3, false, true], [1, true, false]]);
    assert_eq!(Value::from_iter(networks.map(summary)), expected);
}
