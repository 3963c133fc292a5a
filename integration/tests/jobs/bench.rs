//! `ringbell bench`.

use std::collections::BTreeSet;

use ringbell_integration::{Job, Link, Outcome, launcher, on_every_link};
use serde_json::Value;

on_every_link!(every_suite_runs_under_a_launcher);

#[track_caller]
fn bench(job: Job, arguments: &str) -> Outcome {
    job.args(["bench", "--quiet", "--seconds", "0"])
        .args(arguments.split(' '))
        .run_program(launcher())
}

fn every_suite_runs_under_a_launcher(link: Link) {
    let job = link.job(3).env("RINGBELL_RANKS_PER_MACHINE", "2");
    let outcome = bench(job, &format!("--json --max-size {}", link.pick("40k", "32")));
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(report["ranks"], 3);
    assert_eq!(report["link"], link.name());
    if link == Link::Shm {
        assert_eq!((&report["machines"], &report["peer"]), (&2.into(), &2.into()));
    }
    let results = report["results"].as_array().unwrap();
    let suites: BTreeSet<_> = results.iter().map(|result| result["suite"].as_str()).collect();
    assert_eq!(suites, ["latency", "bandwidth", "rate", "layouts", "collectives"].map(Some).into());
    assert!(results.iter().all(|result| result["microseconds"].as_f64() > Some(0.0)));
    assert!(results.iter().any(|result| result["spread"].as_f64() > Some(0.0)));
    let longest = results.iter().filter_map(|result| result["bytes"].as_u64()).max();
    assert_eq!(longest, Some(link.pick(40 << 10, 32)));
}

#[test]
fn a_mixed_job_names_the_link_of_its_pair() {
    for (peer, link) in [(1, ", over shm\n"), (2, ", over tcp\n")] {
        let job = Link::Shm.job(3).env("RINGBELL_LINK", "tcp+shm");
        let job = job.env("RINGBELL_RANKS_PER_MACHINE", "2");
        bench(job, &format!("latency --max-size 8 --peer {peer}")).assert_stdout(link);
    }
}

#[test]
fn with_no_launcher_it_starts_its_own_ranks_and_draws() {
    let folder = tempfile::tempdir().unwrap();
    let job = Link::Shm.job(1).without_launcher().env("FOLDER", folder.path());
    let job = job.under(r#"cd "$FOLDER" && exec "$@""#);
    let outcome = bench(job, "LATENCY,rate -n 3 --max-size 1KiB --plot speed.svg");
    outcome.assert_stdout("3 ranks on 1 machine").assert_stdout("latency (µs)");
    assert!(!outcome.stdout.contains("bandwidth"));
    let picture = std::fs::read_to_string(folder.path().join("speed.svg")).unwrap();
    assert!(picture.starts_with("<svg") && picture.contains("message rate"));
}

#[test]
fn what_cannot_work_is_refused_before_measuring() {
    for (arguments, status, message) in [
        ("-n 4", 1, "the launcher started 2; drop -n"),
        ("--peer 2", 1, "give a --peer from 1 to 1"),
        ("--plot /dev/null/speed.svg", 1, "give --plot another path"),
        ("--plot speed.png", 2, "ends in .svg"),
        ("--max-size 2GiB", 2, "from 8 to 1GiB"),
    ] {
        let outcome = bench(Link::Shm.job(2).fails_with(status).says(message), arguments);
        assert_eq!(outcome.stdout, "");
    }
    bench(Link::Shm.job(1).fails_with(1), "latency").assert_stderr("needs at least 2 ranks");
}
