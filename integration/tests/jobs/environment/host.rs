//! The process that hosts the library notices nothing of it.

use std::sync::mpsc::channel;
use std::{fs, io, thread};

use ringbell_integration::{Link, on_every_link};
use rustix::process::getpriority_process;
use tempfile::TempDir;

use super::exercise;
use crate::launcher::plain::Plain;

on_every_link!(
    threads_start_beside_large_thread_locals,
    signals_and_forks_are_safe_after_dlclose,
    exceptions_from_callbacks_reach_the_callers_catch,
    joining_leaves_the_priority_alone,
);

#[test]
fn starting_and_finalising_wait_for_no_stream() {
    let job = |story| Link::Shm.job(2).arg(story).seconds(30);
    job("finalize").run_c("streams").assert_stdout("last words");
    job("read-at-init").run_c("streams").assert_stdout("last words");
    job("locked-stdout").run_c("streams");
}

#[test]
fn stdout_is_line_buffered_unless_the_program_has_chosen() {
    for story in ["banner", "unbuffered", "own-buffer"] {
        Link::Shm.job(1).arg(story).run_c("streams").assert_stdout("last words");
    }
}

#[test]
fn an_abort_flushes_every_stream_that_no_thread_holds() {
    for (story, status) in [("abort", 7), ("fatal", 6)] {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("records");
        let job = Link::Shm.job(2).arg(story).arg(file.display()).seconds(30);
        job.fails_with(status).run_c("streams").assert_stdout("last words");
        assert_eq!(fs::read_to_string(file).unwrap(), "last record");
    }
}

#[test]
fn an_abort_ends_the_job_even_if_flushing_blocks() {
    let job = |story| Link::Shm.job(2).arg(story).seconds(30).fails_with(7).says("MPI_Abort");
    job("full-stdout").run_c("streams");
    job("flushing").run_c("streams").assert_stdout("last words");
}

#[test]
fn an_abort_outlasts_a_locked_stderr_and_a_blocked_destructor() {
    struct Blocked;

    impl Drop for Blocked {
        fn drop(&mut self) {
            loop {
                thread::park();
            }
        }
    }

    let job = Link::Shm.job(1).without_launcher().seconds(30);
    job.fails_with(7).says("out of luck").run(|_| {
        // `exit` runs its destructor.
        thread_local!(static AT_EXIT: Blocked = const { Blocked });
        AT_EXIT.with(|_| ());
        let (locked, is_locked) = channel();
        thread::spawn(move || {
            let _stderr = io::stderr().lock();
            locked.send(()).unwrap();
            drop(Blocked);
        });
        is_locked.recv().unwrap();
        ringbell::init().unwrap().abort(7, "out of luck")
    });
}

fn threads_start_beside_large_thread_locals(link: Link) {
    for program in ["thread_locals_2m", "thread_locals"] {
        let folder = TempDir::new().unwrap();
        let job = link.job(2).env("RINGBELL_TRACE", folder.path().join("trace"));
        job.env("RINGBELL_PROGRESS_THREAD", "1").run_c(program);
    }
}

#[test]
fn a_name_is_resolved_beside_large_thread_locals() {
    // No name is looked up: a number alone is an address to the resolver, but not to Rust.
    let plain = Plain::new(2);
    let root = plain.root_as_number();
    thread::scope(|scope| {
        for rank in 0..2 {
            let job = plain.rank_on(Link::Shm, rank).env("RINGBELL_ROOT", &root);
            scope.spawn(|| job.run_c("thread_locals_2m"));
        }
    });
}

fn signals_and_forks_are_safe_after_dlclose(link: Link) {
    for story in ["no-handler", "handler-before", "handler-after"] {
        link.job(2).arg(story).run_c("unloaded");
    }
}

fn exceptions_from_callbacks_reach_the_callers_catch(link: Link) {
    for story in ["handlers", "attributes", "requests", "local-reduction", "nested", "reductions"] {
        link.job(2).arg(story).run_c("exceptions");
    }
}

#[test]
fn an_exception_that_nobody_catches_ends_the_job() {
    let job = Link::Shm.job(1).arg("uncaught").fails_with(16);
    job.says("reduction function threw an exception").run_c("exceptions");
}

#[test]
fn a_panic_never_unwinds_into_the_program() {
    Link::Shm.job(2).arg("panic").fails_with(134).says("panicked").run_c("exceptions");
}

fn joining_leaves_the_priority_alone(link: Link) {
    link.job(2).env("RINGBELL_SOFT_NICE", "").run(|link| {
        let before = getpriority_process(None).unwrap();
        exercise(&ringbell::init().unwrap(), link).unwrap();
        assert_eq!(getpriority_process(None).unwrap(), before);
    });
}
