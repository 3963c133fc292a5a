//! `RINGBELL_LOG`.

use ringbell_integration::Link;

fn barrier(_: Link) {
    ringbell::init().unwrap().barrier().unwrap();
}

#[test]
fn the_filter_chooses_the_lines_and_each_names_its_rank() {
    let stderr = |filter| Link::Shm.job(2).env("RINGBELL_LOG", filter).run(barrier).stderr;
    let (debug, info) = (stderr("DEBUG"), stderr("warn, ringbell_transport=info"));
    assert!(debug.contains("rank 1 DEBUG") && debug.contains("channel open"), "{debug}");
    assert!(info.contains("rank 0  INFO") && !info.contains("channel open"), "{info}");
    assert_eq!(stderr(""), "");
}

#[test]
fn a_c_program_logs_too() {
    let job = Link::Shm.job(2).env("RINGBELL_LOG", "info").arg("describe");
    job.run_c("lifetime").assert_stderr("joined the job");
}

#[test]
fn a_misspelt_level_is_refused() {
    let job = Link::Shm.job(1).env("RINGBELL_LOG", "debgu").fails_with(101);
    job.run(barrier).assert_stderr("RINGBELL_LOG").assert_stderr("must be a level");
}

#[test]
fn the_subscriber_of_an_application_is_left_alone() {
    let outcome = Link::Shm.job(2).env("RINGBELL_LOG", "debug").run(|link| {
        let own = tracing_subscriber::fmt().with_writer(std::io::stdout).finish();
        tracing::subscriber::set_global_default(own).unwrap();
        barrier(link);
    });
    assert_eq!(outcome.assert_stdout("joined the job").stderr, "");
}
