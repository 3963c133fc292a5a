//! The `RINGBELL_` variables, as they reach a whole job.

use std::ffi::OsString;
use std::fs;

use ringbell::ErrorKind;
use ringbell_integration::{Job, Link, Outcome, on_every_link};
use tempfile::TempDir;

use super::join_and_exercise;

on_every_link!(
    a_mistake_is_named_with_its_remedy,
    a_mistake_in_one_rank_ends_the_job,
    values_work_as_people_type_them,
    a_device_with_one_sge_and_no_inline_data_works,
    a_link_that_cannot_work_is_an_error_and_no_fallback,
);

fn report_refusal(_: Link) {
    if let Err(error) = ringbell::init() {
        eprintln!("{:?}: {error}", error.kind());
        std::process::exit(3);
    }
}

fn refusal(link: Link, variables: &[(&str, &str)]) -> Outcome {
    let job = link.job(2).fails_with(3);
    let job = (variables.iter()).fold(job, |job, (name, value)| job.env(name, value));
    job.run(report_refusal)
}

fn a_mistake_is_named_with_its_remedy(link: Link) {
    for (name, value, remedy) in [
        ("RINGBELL_LNIK", "shm", "did you mean RINGBELL_LINK?"),
        ("RINGBELL_LINK", "infiniband", "verbs"),
        ("RINGBELL_EAGER_LIMIT", "lots", "64k"),
        ("RINGBELL_RING_SIZE", "0", "from"),
        ("RINGBELL_MAX_SGE", "-1", "whole number"),
    ] {
        refusal(link, &[(name, value)])
            .assert_stderr(&format!("{:?}", ErrorKind::Setting))
            .assert_stderr(name)
            .assert_stderr(remedy);
    }
}

fn a_mistake_in_one_rank_ends_the_job(link: Link) {
    let script = "[ $PMI_RANK = 1 ] && export RINGBELL_LNIK=shm; exec \"$@\"";
    let outcome = link.job(3).wrapper(script).fails_with(3).run(report_refusal);
    outcome.assert_stderr("RINGBELL_LNIK").assert_stderr("ringbell: rank 1 ");
}

fn values_work_as_people_type_them(link: Link) {
    link.job(2)
        .env("RINGBELL_LINK", format!(" {} ", link.name().to_uppercase()))
        .env("RINGBELL_RING_SIZE", "64k")
        .env("RINGBELL_EAGER_LIMIT", "2 KiB")
        .env("RINGBELL_UNEXPECTED_LIMIT", "1MB")
        .env("RINGBELL_TYPE_CACHE", "Off")
        .env("RINGBELL_DEVICE", "")
        .run(join_and_exercise);
}

fn a_device_with_one_sge_and_no_inline_data_works(link: Link) {
    let job = link.job(3).env("RINGBELL_MAX_SGE", "1").env("RINGBELL_MAX_INLINE", "0");
    job.run(join_and_exercise);
}

fn a_link_that_cannot_work_is_an_error_and_no_fallback(link: Link) {
    let verbs = ("RINGBELL_LINK", "verbs");
    // Where there is no device or no library, that is the cause instead.
    let naming = |name| if link.is_verbs() { name } else { "RINGBELL_" };
    let outcome = refusal(link, &[verbs, ("RINGBELL_DEVICE", "absent_0")]);
    outcome.assert_stderr(naming("absent_0"));
    for (name, value) in [("RINGBELL_PORT", "200"), ("RINGBELL_GID_INDEX", "200")] {
        refusal(link, &[verbs, (name, value)]).assert_stderr(naming(name));
    }
    let alone = link.job(1).without_launcher().fails_with(3);
    let alone = alone.env(verbs.0, verbs.1).env("RINGBELL_DEVICE", "absent_0");
    alone.run(report_refusal);
}

#[test]
fn the_variables_of_module_systems_are_ignored() {
    let names = "HOME DIR ROOT VERSION BIN LIB INC INCLUDE PATH PREFIX BASE HOST MAN SRC CFLAGS";
    for job in [Link::Shm.job(2), Link::Shm.job(1).without_launcher()] {
        let set = |job: Job, name| job.env(&format!("RINGBELL_{name}"), "/opt/ringbell/0.1");
        names.split(' ').fold(job, set).run(join_and_exercise);
    }
}

/// Runs a job in an empty folder, and returns the names of the files that it leaves there.
fn files_left(job: Job) -> Vec<OsString> {
    let folder = TempDir::new().unwrap();
    let job = job.env("FOLDER", folder.path()).under("cd \"$FOLDER\" && exec \"$@\"");
    assert_eq!(job.run(join_and_exercise).stderr, "");
    fs::read_dir(&folder).unwrap().map(|file| file.unwrap().file_name()).collect()
}

#[test]
fn every_word_for_off_means_off() {
    for off in ["0", "off", "False", "no", "none", ""] {
        let set = |job: Job, name| job.env(&format!("RINGBELL_{name}"), off);
        let names = ["TRACE", "LOG", "HANG_REPORT", "SOFT_NICE"];
        let files = files_left(names.into_iter().fold(Link::Shm.job(2), set));
        assert!(files.is_empty(), "{files:?}");
    }
}

#[test]
fn a_word_for_on_picks_the_usual_value() {
    assert_eq!(files_left(Link::Shm.job(2).env("RINGBELL_TRACE", "1")), ["ringbell-trace.json"]);
    Link::Shm.job(2).env("RINGBELL_LOG", "on").says("joined the job").run(join_and_exercise);
}
