//! The simulated adapter itself, and jobs on devices with other limits than its usual ones.

use std::env;
use std::path::Path;

use ringbell_integration::Link;
use ringbell_integration::sim::{self, Fabric};

use crate::environment::join_and_exercise;

#[test]
fn the_adapter_refuses_loses_and_reports_what_it_should() {
    let path = format!("{}:{}", sim::FOLDER, env::var("PATH").unwrap());
    let job = Link::Sim.job(1).without_launcher().env("SIM_DEVICES", "1 1 2").env("PATH", path);
    job.run_program(Path::new(sim::FOLDER).join("sim-check"));
}

#[test]
fn each_host_uses_its_own_device() {
    let fabric = Fabric::default();
    Link::Sim.job(2).fabric(&fabric).env("SIM_RANKS_PER_HOST", "1").run(join_and_exercise);
    let used = [0, 1, 2].map(|host| fabric.counts(host, 0).bytes > 0);
    assert_eq!(used, [true, true, false]);
}

/// Every path of messages and of windows, on a device with these profiles.
fn sample(profiles: &str) {
    let job = |ranks| Link::Sim.job(ranks).env("SIM_PROFILE", profiles);
    job(3).run(join_and_exercise);
    job(2).args(["p2p/", "rma/"]).run_c("cases").assert_stdout("ok rma/tickets");
}

macro_rules! profiles {
    ($($test:ident),+) => {$(
        #[test]
        fn $test() {
            sample(&stringify!($test).replace('_', "-"));
        }
    )+};
}

profiles!(few_sges, no_inline, little_inline, no_atomics, short_queues, short_messages, roce);
profiles!(relaxed_only);

#[test]
fn every_profile_at_once() {
    sample(&sim::PROFILES.join(" "));
}

#[test]
fn unlike_devices_work_together() {
    let job = Link::Sim.job(2).env("SIM_RANKS_PER_HOST", "1");
    let job = job.env("SIM_PROFILE_1", "few-sges no-inline no-atomics short-queues short-messages");
    job.args(["p2p/", "type/", "rma/"]).run_c("cases").assert_stdout("ok rma/tickets");
}
