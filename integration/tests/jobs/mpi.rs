//! The C library, judged by the programs in `c/`.

use ringbell_integration::{Link, Outcome, on_every_link};

on_every_link!(
    messages,
    a_flood_takes_bounded_memory,
    datatypes,
    collectives_and_communicators,
    objects,
    files,
    threads,
    bad_arguments,
    a_profiler_sees_sends_and_small_messages_allocate_nothing,
    a_job_describes_itself,
    finalising_first_deletes_the_attributes_of_self,
    an_abort_ends_the_job_with_its_code,
    a_fatal_error_names_function_rank_cause_and_remedy,
    a_fatal_error_does_not_wait_for_other_requests,
    a_rank_that_skips_finalize_is_the_root_cause,
    a_killed_rank_is_the_root_cause_and_its_lines_are_kept,
    waiting_for_a_finalised_rank_is_an_error,
);

/// The program fails unless each prefix names a case, and all of those hold.
fn cases(link: Link, sizes: &[usize], prefixes: &[&str]) {
    for &ranks in sizes {
        let job = link.job(ranks).args(prefixes).seconds(300);
        job.run_c("cases").assert_stdout("ok ");
    }
}

fn story(link: Link, name: &str, status: i32) -> Outcome {
    link.job(3).arg(name).fails_with(status).run_c("lifetime")
}

fn messages(link: Link) {
    cases(link, link.pick(&[1, 2, 5], &[2]), &["p2p/"]);
}

fn a_flood_takes_bounded_memory(link: Link) {
    cases(link, &[2], &["heavy/"]);
}

fn datatypes(link: Link) {
    cases(link, link.pick(&[1, 2, 3], &[2]), &["type/"]);
}

fn collectives_and_communicators(link: Link) {
    cases(link, link.pick(&[1, 2, 3, 5, 8], &[3]), &["coll/", "comm/"]);
}

fn objects(link: Link) {
    cases(link, link.pick(&[1, 3], &[2]), &["object/"]);
}

fn files(link: Link) {
    cases(link, link.pick(&[1, 3], &[2]), &["file/"]);
}

fn threads(link: Link) {
    cases(link, link.pick(&[1, 3], &[2]), &["threads/"]);
}

fn bad_arguments(link: Link) {
    cases(link, link.pick(&[1, 3], &[2]), &["errors/", "guard/"]);
}

#[test]
fn every_function_refuses_each_spoiled_argument() {
    let header = concat!(env!("CARGO_MANIFEST_DIR"), "/../mpi/include/mpi.h");
    Link::Shm.job(1).arg(header).run_c("spoiled").assert_stdout(" 0 wrong");
}

fn a_profiler_sees_sends_and_small_messages_allocate_nothing(link: Link) {
    link.job(2).run_c("interposed");
}

fn a_job_describes_itself(link: Link) {
    let job = link.job(2).arg("plain");
    job.run_c("lifetime").assert_stdout("rank 1 runs ringbell");
    let alone = link.job(1).arg("plain").without_launcher();
    alone.run_c("lifetime").assert_stdout("rank 0 runs");
}

fn finalising_first_deletes_the_attributes_of_self(link: Link) {
    link.job(2).arg("clean-up").run_c("lifetime").assert_stdout("newer deleted; older deleted");
}

fn an_abort_ends_the_job_with_its_code(link: Link) {
    story(link, "abort", 7).assert_stdout("last words").assert_stderr("rank 1 aborted");
}

fn a_fatal_error_names_function_rank_cause_and_remedy(link: Link) {
    story(link, "bad-rank", 6).assert_stderr(
        "rank 1: MPI_Send failed with MPI_ERR_RANK: rank 5 is not in this communicator; pass 0 to 2",
    );
    story(link, "file", 42)
        .assert_stderr("MPI_File_open failed with MPI_ERR_NO_SUCH_FILE: cannot open \"no/data\"");
    story(link, "early", 16).assert_stderr("call MPI_Init first");
    story(link, "late", 16).assert_stderr("before MPI_Finalize");
}

fn a_fatal_error_does_not_wait_for_other_requests(link: Link) {
    story(link, "truncated", 15).assert_stderr("MPI_Waitall failed with MPI_ERR_TRUNCATE");
}

fn a_rank_that_skips_finalize_is_the_root_cause(link: Link) {
    let job = link.job(3).arg("unfinished").fails_with(1);
    job.says("rank 1 exited with status 0 without finishing").run_c("lifetime");
}

fn a_killed_rank_is_the_root_cause_and_its_lines_are_kept(link: Link) {
    story(link, "killed", 137).assert_stdout("last line").assert_stderr("rank 1 was killed");
}

fn waiting_for_a_finalised_rank_is_an_error(link: Link) {
    link.job(2).arg("outlive").run_c("lifetime");
}
