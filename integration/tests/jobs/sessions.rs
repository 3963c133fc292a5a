//! The C library's sessions and its tool interface.

use ringbell_integration::Link;

#[test]
fn sessions_work_before_beside_after_and_without_the_world_model() {
    for link in [Link::Shm, Link::Tcp] {
        for story in ["alone", "around", "after", "at-exit", "world-at-exit"] {
            link.job(3).arg(story).run_c("sessions");
        }
    }
}

#[test]
fn a_rank_that_exits_with_an_open_session_is_the_root_cause() {
    let job = Link::Shm.job(3).arg("unfinished").fails_with(1);
    job.says("rank 1 exited with status 0 without finishing").run_c("sessions");
}

#[test]
fn a_call_after_the_last_session_is_an_error() {
    Link::Shm.job(3).arg("late").fails_with(16).run_c("sessions").assert_stderr("or in a session");
}

#[test]
fn tools_change_settings_and_read_counters() {
    let job = Link::Shm.job(2).env("RINGBELL_HANG_REPORT", "77");
    job.env("RINGBELL_SECRET", "hunter2").run_c("tools");
}
