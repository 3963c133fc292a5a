//! `ringbell doctor`.

use ringbell_integration::{Job, Link, Outcome, launcher};

fn doctor(job: Job) -> Outcome {
    job.without_launcher().wrapper("exec \"$1\" doctor $JSON").run_program(launcher())
}

#[test]
fn it_tries_the_links_that_a_job_would_use() {
    let job = || Link::Shm.job(1).env("RINGBELL_LINK", "tcp+shm");
    doctor(job())
        .assert_stdout("Between machines  tcp: RINGBELL_LINK is tcp+shm")
        .assert_stdout("shm passed")
        .assert_stdout("tcp passed")
        .assert_stdout("No faults found");
    doctor(job().env("JSON", "--json"))
        .assert_stdout(r#""healthy":true"#)
        .assert_stdout(r#"{"error":null,"link":"tcp","passed":true}"#);
}

#[test]
fn a_wrong_variable_is_a_fault() {
    for (name, value) in [("RINGBELL_LNIK", "shm"), ("RINGBELL_INTERFACE", "absent0")] {
        let job = Link::Shm.job(1).env(name, value).fails_with(1);
        doctor(job).assert_stdout(&format!("\n    unset {name}\n"));
    }
}

#[test]
#[ignore = "needs an RDMA device: run it under ci/rxe"]
fn it_describes_a_device_and_what_keeps_a_job_from_it() {
    let job = || Link::Verbs.job(1).env("RINGBELL_LINK", "");
    doctor(job())
        .assert_stdout("RoCE v2), chosen")
        .assert_stdout("Between machines  verbs")
        .assert_stdout("verbs passed");
    doctor(job().env("RINGBELL_GID_INDEX", "200").fails_with(1))
        .assert_stdout("Between machines  tcp")
        .assert_stdout("unset RINGBELL_GID_INDEX");
    let confine = "ulimit -Sl 64; [ $(id -u) = 0 ] && set -- setpriv --bounding-set -ipc_lock \"$@\"; exec \"$@\"";
    doctor(job().under(confine).fails_with(1)).assert_stdout("64 KiB on locked memory is too low");
}
