//! Forwarding the ranks' output.

use std::fs::File;
use std::io::{self, Read, Write};
use std::thread::sleep;
use std::time::Duration;

use ringbell_integration::{argument, launcher_rank};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;

use super::{job, sorted_lines};

const LINE_LENGTHS: [usize; 6] = [1, 100, 4096, 70_000, 3 << 20, 5];

/// Writes lines of the rank's own letter to stdout, and of its capital to stderr, in fragments.
fn write_fragments() {
    let mut random = fastrand::Rng::with_seed(launcher_rank() as u64);
    let (stdout, stderr) = (rustix::stdio::stdout(), rustix::stdio::stderr());
    for length in LINE_LENGTHS {
        for (stream, first) in [(stdout, b'a'), (stderr, b'A')] {
            let mut line = vec![first + launcher_rank() as u8; length];
            line.push(b'\n');
            for fragment in line.chunks(random.usize(1 + length / 200..=1 + length / 2)) {
                assert_eq!(rustix::io::write(stream, fragment), Ok(fragment.len()));
            }
        }
    }
}

#[track_caller]
fn assert_whole_lines(text: &str, letters: &str) {
    assert_eq!(text.lines().count(), letters.len() * LINE_LENGTHS.len());
    for letter in letters.bytes() {
        let own = text.lines().filter(|line| line.bytes().all(|byte| byte == letter));
        assert_eq!(own.map(str::len).collect::<Vec<_>>(), LINE_LENGTHS);
    }
}

#[test]
fn lines_of_any_length_stay_whole_and_on_their_stream() {
    let outcome = job(4).run(|_| write_fragments());
    assert_whole_lines(&outcome.stdout, "abcd");
    assert_whole_lines(&outcome.stderr, "ABCD");
}

#[test]
fn lines_stay_whole_when_both_streams_share_a_pipe() {
    let outcome = job(4).under("\"$@\" 2>&1 | cat").run(|_| write_fragments());
    assert_whole_lines(&outcome.stdout, "abcdABCD");
}

#[test]
fn a_pause_within_a_line_does_not_split_it() {
    let script =
        "printf 'begun %s' $PMI_RANK; sleep 0.$((6 - 2 * PMI_RANK)); echo \" ended $PMI_RANK\"";
    let outcome = job(3).run_script(script);
    let whole = ["begun 0 ended 0", "begun 1 ended 1", "begun 2 ended 2"];
    assert_eq!(sorted_lines(&outcome.stdout), whole);
}

#[test]
fn a_full_stdio_buffer_is_not_taken_for_a_prompt() {
    let outcome = job(2).run_script(
        "if [ $PMI_RANK = 0 ]; then printf %04096d 0; sleep 3.5; echo; else sleep 0.5; echo x; fi",
    );
    assert_eq!(sorted_lines(&outcome.stdout), [&"0".repeat(4096), "x"]);
}

#[test]
fn a_line_that_never_ends_does_not_silence_the_others() {
    let mut running = job(2).fails_with(143).start_script(
        "if [ $PMI_RANK = 0 ]; then printf working; else await_event shown; seq 500000; fi; sleep 99",
    );
    running.wait_for_stdout("working", 1);
    running.announce("shown");
    running.wait_for_stdout("\n500000\n", 1);
    running.signal(Signal::TERM);
    assert!(running.finish().stdout.lines().any(|line| line == "working"));
}

#[test]
fn binary_output_is_exact() {
    fn noise() -> Vec<u8> {
        let mut bytes = vec![0xff; 3 << 20];
        fastrand::Rng::with_seed(1).fill(&mut bytes[..1 << 20]);
        bytes
    }
    let outcome = job(2).run(|_| {
        if launcher_rank() == 1 {
            io::stdout().write_all(&noise()).unwrap();
        }
    });
    assert!(outcome.stdout_bytes == noise());
}

#[test]
fn last_lines_without_a_newline_are_kept_apart() {
    assert_eq!(job(3).arg("end").run_program("printf").stdout, "end\nend\nend");
    let failed = job(1).fails_with(3).run_script("printf dying >&2; exit 3");
    assert_eq!(failed.stderr, "dying\nringbell: rank 0 exited with status 3\n");
}

#[test]
fn a_slow_reader_loses_nothing() {
    // The first fits in the pipes, so the ranks have ended before anything is read.
    for (lines, flags) in [(10_000, OFlags::empty()), (200_000, OFlags::NONBLOCK)] {
        let (mut reader, writer) = io::pipe().unwrap();
        fcntl_setfl(&writer, flags).unwrap();
        let running = job(2).arg(lines).stdout(writer).start_program("seq");
        sleep(Duration::from_millis(1500));
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        running.finish();
        assert_eq!(text.lines().count(), 2 * lines);
    }
}

#[test]
fn a_reader_that_never_reads_does_not_keep_a_failed_job() {
    let script = "[ $PMI_RANK = 0 ] && echo y && announce written && exec yes; \
                  await_event written; kill -9 $$";
    let (_reader, mut writer) = io::pipe().unwrap();
    // It is full from the start, so that the first line already waits.
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(&[0; 4096]).is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    job(2)
        .stdout(writer.try_clone().unwrap())
        .fails_with(137)
        .run_script(script)
        .assert_stderr("rank 1 was killed")
        .assert_stderr("nothing reads stdout");
    let merged = job(2).stdout(writer).under("exec \"$@\" 2>&1");
    merged.fails_with(137).run_script(script);
}

#[test]
fn a_launcher_that_only_waits_for_its_reader_can_be_interrupted() {
    for (signal, status) in [(Signal::INT, 130), (Signal::KILL, 137)] {
        let (mut reader, writer) = io::pipe().unwrap();
        let job = job(2).arg(10_000).stdout(writer).fails_with(status);
        let mut running = job.start_program("seq");
        reader.read_exact(&mut [0]).unwrap();
        running.wait_until("the ranks to end", |job| job.processes().len() == 2);
        running.signal(signal);
        running.finish();
    }
}

#[test]
fn a_closed_stdout_ends_ranks_that_write_on() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let outcome = job(2).stdout(writer).fails_with(141).run_program("yes");
    outcome.assert_stderr("SIGPIPE");
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let job = job(1).arg("result").stdout(full).fails_with(1);
    let outcome = job.run(|_| println!("{}", argument::<String>(0)));
    outcome.assert_stderr("cannot write to stdout: No space left");
}

#[test]
fn a_filter_that_outlives_its_rank_may_finish() {
    let outcome = job(1).run_script("(sleep 0.2; echo late) &");
    assert_eq!(outcome.stdout, "late\n");
}
