//! The PMI-1 server and root causes, with ranks that speak the protocol themselves and so control
//! the order of events.

use std::env;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::FromRawFd;
use std::process::exit;
use std::thread::sleep;
use std::time::Duration;

use ringbell_integration::{announce, argument, await_event, launcher_rank};

use super::job;

struct Client(BufReader<File>);

impl Client {
    #[allow(unsafe_code)]
    fn open() -> Self {
        let socket = env::var("PMI_FD").unwrap().parse().unwrap();
        // SAFETY: the launcher opened it for this process, and a rank takes it once.
        Self(BufReader::new(unsafe { File::from_raw_fd(socket) }))
    }

    fn init() -> Self {
        let mut client = Self::open();
        let reply = client.ask("init pmi_version=1 pmi_subversion=1");
        assert_eq!(reply, "response_to_init pmi_version=1 pmi_subversion=1 rc=0");
        client
    }

    fn join() -> Self {
        let mut client = Self::init();
        assert_eq!(client.ask("barrier_in"), "barrier_out");
        client
    }

    fn ask(&mut self, request: &str) -> String {
        let mut reply = String::new();
        let request = format!("cmd={request}\n");
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        self.0.read_line(&mut reply).unwrap();
        reply.trim_start_matches("cmd=").trim_end().into()
    }

    fn finish(mut self) {
        assert_eq!(self.ask("finalize"), "finalize_ack");
    }
}

fn pause(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds));
}

fn hang() -> ! {
    loop {
        pause(1000);
    }
}

fn exchange_values() {
    let mut client = Client::init();
    let (rank, value) = (launcher_rank(), argument::<String>(0));
    let store = client.ask("get_my_kvsname");
    let store = store.split(' ').nth(1).unwrap();
    assert_eq!(
        client.ask(&format!("get {store} key=k{rank}")),
        "get_result rc=-1 msg=key_not_found"
    );
    let put = client.ask(&format!("put {store} key=k{rank} value={value}={rank}"));
    assert_eq!(put, "put_result rc=0");
    assert_eq!(client.ask("barrier_in"), "barrier_out");
    // By now rank 0 has most likely left.
    pause(if rank == 0 { 0 } else { 100 });
    for peer in [0, rank / 2, rank] {
        let reply = client.ask(&format!("get {store} key=k{peer}"));
        assert_eq!(reply, format!("get_result rc=0 value={value}={peer}"));
    }
    client.finish();
}

#[test]
fn values_pass_between_ranks() {
    for ranks in [1, 2, 200] {
        job(ranks).arg("v".repeat(1000)).run(|_| exchange_values());
    }
}

#[test]
fn a_script_may_run_one_program_after_another() {
    job(3).wrapper("\"$@\" first && \"$@\" second").run(|_| exchange_values());
}

#[test]
fn an_abort_gives_its_status_and_reason() {
    for (code, status) in [(7, 7), (-1, 255), (0, 1), (256, 1)] {
        let outcome = job(3).arg(code).fails_with(status).run(|_| {
            let mut client = Client::join();
            if launcher_rank() != 2 {
                hang();
            }
            let code: i32 = argument(0);
            assert_eq!(client.ask(&format!("abort exitcode={code} message=no_luck%5F%C3%A9")), "");
        });
        outcome.assert_stderr(&format!("rank 2 aborted the job with status {code}: no luck_é\n"));
    }
}

#[test]
fn a_rank_that_exits_before_joining_is_the_root_cause() {
    for (code, late_rank) in [(0, 0), (0, 1), (5, 0), (5, 1)] {
        let job = job(3).args([code, late_rank]).fails_with(code.max(1));
        job.says(&format!("rank 1 exited with status {code} before joining")).run(|_| {
            pause(if launcher_rank() == argument::<usize>(1) { 200 } else { 0 });
            if launcher_rank() == 1 {
                exit(argument(0));
            }
            Client::join();
        });
    }
}

#[test]
fn a_rank_that_closes_its_connection_is_not_waited_for() {
    job(2).fails_with(1).says("rank 1 left the job").run(|_| {
        let client = Client::join();
        if launcher_rank() == 1 {
            drop(client);
        }
        hang();
    });
}

#[test]
fn a_death_is_seen_behind_a_wrapper_that_lingers() {
    let outcome = job(2).wrapper("\"$@\"; sleep 99").fails_with(1).run(|_| {
        let _client = Client::join();
        if launcher_rank() == 0 {
            hang();
        }
    });
    outcome.assert_stderr("rank 1 left the job without finishing");
}

#[test]
fn the_rank_that_left_first_is_the_root_cause_though_it_exits_last() {
    for farewell in ["finalize", "abort exitcode=9"] {
        let outcome = job(3).arg(farewell).fails_with(9).run(|_| {
            let mut client = Client::join();
            if launcher_rank() == 2 {
                client.ask(&argument::<String>(0));
                announce("left");
                pause(100);
                exit(9);
            }
            await_event("left");
            if launcher_rank() == 0 {
                client.ask("abort exitcode=101 message=panicked");
            }
            exit(1);
        });
        outcome.assert_stderr("ringbell: rank 2 ");
    }
}

#[test]
fn after_an_orderly_failure_the_others_get_a_moment_and_no_more() {
    let outcome = job(3).fails_with(4).run(|_| {
        Client::join().finish();
        match launcher_rank() {
            0 => exit(4),
            1 => pause(200),
            _ => hang(),
        }
        println!("my report");
    });
    outcome.assert_stdout("my report");
    assert_eq!(outcome.stderr, "ringbell: rank 0 exited with status 4\n");
}

#[test]
fn a_stopped_rank_is_ended_too() {
    let script = "[ $PMI_RANK = 0 ] && kill -STOP $$; sleep 0.1; kill -40 $$";
    let outcome = job(2).fails_with(168).run_script(script);
    outcome.assert_stderr("rank 1 was killed by signal 40\n");
}

#[test]
fn a_request_that_we_cannot_serve_ends_the_job() {
    for (request, cause) in [
        ("spawn".into(), "unknown request `cmd=spawn`"),
        ("put key=k".into(), "unknown request"),
        ("init pmi_version=1".into(), "second init"),
        ("x".repeat(100_000), "over 64 KiB"),
    ] {
        let outcome = job(1).arg(request).fails_with(1).run(|_| {
            Client::join().ask(&argument::<String>(0));
        });
        outcome.assert_stderr("rank 0 broke the PMI-1 protocol").assert_stderr(cause);
    }
}
