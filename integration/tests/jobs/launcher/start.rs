//! The command line, and what a rank starts with.

use std::collections::BTreeSet;
use std::thread::available_parallelism;

use rustix::thread::{CpuSet, sched_getaffinity};

use super::{HEAT, assert_serial, job, sorted_lines};

#[test]
fn a_program_that_knows_nothing_of_us_just_runs() {
    let outcome = job(3).arg("hi").run_program("echo");
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("hi\nhi\nhi\n", ""));
}

#[test]
fn ranks_learn_their_place() {
    let outcome = job(3).run_script("echo $PMI_RANK of $PMI_SIZE");
    assert_eq!(sorted_lines(&outcome.stdout), ["0 of 3", "1 of 3", "2 of 3"]);
}

#[test]
fn the_count_of_cores_is_ours_unless_the_user_set_it() {
    let script = "echo $RINGBELL_CORES";
    let ours = available_parallelism().unwrap().to_string();
    assert_eq!(job(1).bound().run_script(script).last_line(), ours);
    let theirs = job(1).env("RINGBELL_CORES", "77").run_script(script);
    assert_eq!(theirs.last_line(), "77");
}

#[test]
fn arguments_reach_the_program_untouched() {
    let arguments = ["-n", "9", "--help", "--", "", "two words", "$HOME;*"];
    let outcome = job(1).arg("%s\\n").args(arguments).run_program("printf");
    assert!(outcome.stdout.lines().eq(arguments), "{outcome}");
    assert_eq!(job(1).args(["-n", "5"]).run_program("echo").stdout, "5");
}

#[test]
fn a_program_that_cannot_start_is_named_once() {
    for (program, status, remedy) in [
        ("no-such-program", 127, "not on the PATH"),
        ("./no-such-program", 127, "check the path"),
        ("Cargo.toml", 127, "did you mean ./Cargo.toml?"),
        ("./Cargo.toml", 126, "executable"),
        ("/", 126, "executable"),
    ] {
        let inside = job(4).under(&format!("cd '{}' && exec \"$@\"", env!("CARGO_MANIFEST_DIR")));
        let outcome = inside.fails_with(status).run_program(program);
        outcome.assert_stderr(program).assert_stderr(remedy);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome}");
    }
}

#[test]
fn senseless_options_are_refused() {
    for ranks in [0, 4097, usize::MAX] {
        let outcome = job(ranks).fails_with(2).run_program("true");
        outcome.assert_stderr("from 1 to 4096");
    }
    for grace in ["--grace=-1", "--grace=nan", "--grace=1e99"] {
        let outcome = job(1).option(grace).fails_with(2).run_program("true");
        outcome.assert_stderr("number of seconds");
    }
}

#[test]
fn hundreds_of_ranks_get_room_for_their_channels() {
    let outcome = job(200).under("ulimit -Sn 64 && exec \"$@\"").run_script("ulimit -Sn");
    let limits: Vec<usize> = outcome.stdout.lines().map(|n| n.parse().unwrap()).collect();
    assert_eq!(limits.len(), 200);
    assert!(limits.iter().all(|&limit| limit >= 64 + 2 * 200));
}

#[test]
fn a_job_past_the_hard_limit_on_files_is_refused() {
    let limited = |ranks| job(ranks).under("ulimit -n 232 && exec \"$@\"");
    assert_eq!(limited(50).run_program("echo").stdout.len(), 50);
    let refused = limited(51).fails_with(1).run_program("echo");
    assert_eq!(refused.assert_stderr("ulimit -Hn").stdout, "");
}

#[test]
fn a_rank_inherits_neither_descriptors_nor_a_signal_mask_of_ours() {
    let script = "ls /proc/self/fd | wc -l";
    let count = |outcome: &str| outcome.trim().parse::<usize>().unwrap();
    let bare = count(&job(1).without_launcher().run_script(script).stdout);
    let ranks = job(3).run_script(script);
    assert!(ranks.stdout.lines().all(|n| count(n) == bare + 1), "{ranks}");

    let mask = job(1).args(["SigBlk", "/proc/self/status"]).run_program("grep");
    mask.assert_stdout("0000000000000000");
}

fn own_processors() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

fn processors_of_ranks(job: ringbell_integration::Job) -> Vec<Vec<usize>> {
    let outcome = job.run(|_| println!("{:?}", own_processors()));
    let numbers = |line: &str| {
        let words = line.split(['[', ']', ',', ' ']);
        words.filter_map(|word| word.parse().ok()).collect()
    };
    outcome.stdout.lines().map(numbers).collect()
}

#[test]
fn ranks_that_fit_are_bound_apart() {
    let ranks = available_parallelism().unwrap().get();
    let sets = processors_of_ranks(job(ranks).bound());
    let all = sets.concat();
    assert_eq!(sets.len(), ranks);
    assert_eq!(BTreeSet::from_iter(&all).len(), all.len(), "{sets:?}");
}

#[test]
fn a_rank_gets_its_share_of_the_cores_or_what_was_asked_for() {
    let one = |option| processors_of_ranks(job(1).bound().option(option)).remove(0);
    assert_eq!(processors_of_ranks(job(1).bound()), [own_processors()]);
    assert_eq!(one("--bind-to=hwthread").len(), 1);
    assert_eq!(one("--cores-per-rank=1"), one("--bind-to=core"));
}

#[test]
fn the_report_of_bindings_is_what_the_kernel_says() {
    let reporting = |job: ringbell_integration::Job| {
        job.option("--report-bindings")
            .run_script("grep Cpus_allowed_list /proc/self/status | cut -f2")
    };
    for option in ["--bind-to=share", "--bind-to=core", "--bind-to=socket"] {
        let outcome = reporting(job(1).bound().option(option));
        assert_eq!(
            outcome.stderr,
            format!("ringbell: rank 0 is bound to processors {}", outcome.stdout)
        );
    }
    reporting(job(2)).assert_stderr("rank 1 is not bound");
}

#[test]
fn ranks_stay_unbound_when_oversubscribed_or_asked_to() {
    let ours = own_processors();
    for job in [job(ours.len() + 1).bound(), job(1)] {
        assert_eq!(BTreeSet::from_iter(processors_of_ranks(job)), [ours.clone()].into());
    }
}

#[test]
fn binding_stays_within_our_own_affinity() {
    let last = own_processors().pop().unwrap();
    let confined = job(1).bound().under(&format!("exec taskset -c {last} \"$@\""));
    assert_eq!(processors_of_ranks(confined), [[last]]);
}

#[test]
fn hundreds_of_ranks_start_reduce_and_finish() {
    let outcome = job(256).under("ulimit -Sn 1024 && exec \"$@\"").seconds(200).run(|_| {
        let world = ringbell::init().unwrap();
        let mut sum = [world.rank()];
        world.allreduce(&mut sum, ringbell::op::Sum).unwrap();
        println!("{}", sum[0]);
    });
    assert_eq!(outcome.stdout, "32640\n".repeat(256));
}

#[test]
fn tasks_with_no_protocol_do_not_run_as_jobs_of_one_rank() {
    let alone = || job(1).without_launcher();
    for (variable, remedy) in [
        ("SLURM_STEP_NUM_TASKS", "add `--mpi=pmi2`"),
        ("OMPI_COMM_WORLD_SIZE", "Open MPI 3"),
        ("PMI_SIZE", "keep PMI_FD"),
        ("PMI_PORT", "-pmi-port"),
    ] {
        alone().env(variable, "4").fails_with(1).run_program(HEAT).assert_stderr(remedy);
    }
    // A batch script is one task, whatever its allocation.
    assert_serial(&alone().env("SLURM_NTASKS", "4").run_program(HEAT));
}
