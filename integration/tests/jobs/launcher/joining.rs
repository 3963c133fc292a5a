//! Ranks that join from behind a wrapper, or as one of several programs.

use std::process::Command;

use ringbell_integration::{Job, Link, argument};
use ringbell_transport::Endpoint;

use super::{HEAT, assert_serial, job, start_a_child_that_joins};

/// Does what Python's `subprocess` does: only the child's descriptor is closed.
pub(super) const CLOSING: &str = r#"exec bash -c '("$@" {PMI_FD}>&-); exit' bash "$@""#;

/// `job` starts one rank, and is given two more with the second program.
pub(super) fn check_app_numbers(job: Job) {
    let this = std::env::current_exe().unwrap();
    let outcome = job.args(["0", ":", "-n", "2", this.to_str().unwrap(), "1"]).run(|_| {
        let endpoint = Endpoint::join().unwrap();
        assert_eq!((endpoint.size(), endpoint.app_number()), (3, Some(argument(0))));
        println!("rank {} of program {}", endpoint.rank(), argument::<usize>(0));
    });
    outcome.assert_stdout("rank 0 of program 0").assert_stdout("rank 2 of program 1");
}

#[test]
fn a_rank_knows_the_number_of_its_program() {
    check_app_numbers(job(1));
    job(1).without_launcher().run(|_| assert_eq!(Endpoint::join().unwrap().app_number(), None));
}

#[test]
fn a_rank_joins_though_its_wrapper_has_closed_the_socket() {
    assert_serial(&job(2).wrapper(CLOSING).run_program(HEAT));
    let late = r#"exec bash -c 'exec {PMI_FD}>&-; sleep 0.$PMI_RANK; exec "$@"' bash "$@""#;
    assert_serial(&job(2).wrapper(late).run_program(HEAT));
}

#[test]
fn programs_in_turn_join_with_the_socket_or_without() {
    let script = format!("({CLOSING}) && ({CLOSING}) && \"$@\" && ({CLOSING})");
    let outcome = job(2).wrapper(&script).run(|_| println!("{}", ringbell::init().unwrap().size()));
    assert_eq!(outcome.stdout, "2\n".repeat(8));
}

#[test]
fn a_death_is_seen_behind_a_wrapper_that_closed_the_socket_and_lingers() {
    let job = job(1).wrapper(&format!("({CLOSING}); sleep 99")).fails_with(1);
    job.says("rank 0 left the job without finishing").run(|_| {
        let _world = ringbell::init().unwrap();
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
            .unwrap();
    });
}

#[test]
fn a_child_of_a_rank_does_not_join_even_after_that_has_finished() {
    let after_finishing = |_: Link| {
        drop(ringbell::init().unwrap());
        assert!(!Command::new(HEAT).status().unwrap().success());
    };
    for wrapper in ["exec \"$@\"", CLOSING] {
        job(2).wrapper(wrapper).run(start_a_child_that_joins);
        job(2).wrapper(wrapper).says("start a program from a rank with").run(after_finishing);
    }
}
