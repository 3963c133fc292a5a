//! The command lines that job scripts have for other launchers.

use std::fs;
use std::os::unix::fs::symlink;

use ringbell_integration::{Job, Outcome, launcher};
use tempfile::TempDir;

use super::{job, sorted_lines};

/// Runs a script in an empty folder, with our `mpiexec` first on the PATH.
#[track_caller]
fn run(job: Job, script: &str) -> Outcome {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("bin")).unwrap();
    symlink(launcher(), folder.path().join("bin/mpiexec")).unwrap();
    let setup = r#"set -e; cd "$FOLDER"; PATH=$FOLDER/bin:$PATH
        unset SLURM_NTASKS SLURM_JOB_NUM_NODES MPIEXEC_TIMEOUT"#;
    job.without_launcher().env("FOLDER", folder.path()).run_script(&format!("{setup}\n{script}"))
}

#[track_caller]
fn prints(script: &str, lines: &[&str]) {
    let outcome = run(job(1), script);
    assert_eq!(sorted_lines(&outcome.stdout), lines, "{outcome}");
}

#[test]
fn each_program_has_its_own_ranks_variables_and_folder() {
    prints(
        r#"show='echo $MPI_LOCALRANKID/$MPI_LOCALNRANKS $0 $A $B $C ${PWD##*/} $(ls)'
        mpiexec -genv A=a=1 -x B=b -env C c -wdir bin sh -c "$show" one \
            : -np 2 -x B=mine -genv PWD / -wdir=bin sh -c "$show" two"#,
        &[
            "0/3 one a=1 b c bin mpiexec",
            "1/3 two a=1 mine bin mpiexec",
            "2/3 two a=1 mine bin mpiexec",
        ],
    );
    prints("mpiexec -n 1 -genv A=1 printenv A; mpiexec -n1 -genv A -n printenv A", &["-n", "1"]);
    prints("AB=1 mpiexec -n 1 -x 'A*' printenv AB", &["1"]);
    prints("mpiexec -n 1 -- echo a : b", &["a : b"]);
}

#[test]
fn the_number_of_ranks_comes_from_the_hosts_or_the_cores() {
    for (command, ranks) in [
        ("mpiexec -ppn 3", "3"),
        ("mpiexec -ppn 3 -n 2", "2"),
        ("mpiexec -host localhost:2,$(uname -n)", "3"),
        ("mpiexec -H 127.0.0.1 -n 2", "2"),
        (r"printf '\357\273\277# ours\r\n\r\nlocalhost:3 # all\r\n' >h; mpiexec -f h", "3"),
        ("echo 'localhost slots=3 max_slots=9' >h; mpiexec --hostfile h", "3"),
        ("(uname -n; uname -n) >h; mpiexec -machinefile h", "2"),
        ("SLURM_NTASKS=3 mpiexec", "3"),
        ("SLURM_JOB_NUM_NODES=2 mpiexec -n 2 -ppn 2", "2"),
        ("taskset -c $(grep Cpus_allowed_list /proc/self/status | grep -o '[0-9]*$') mpiexec", "1"),
    ] {
        prints(&format!("{command} printenv PMI_SIZE"), &vec![ranks; ranks.parse().unwrap()]);
    }
}

#[test]
fn other_hosts_get_commands_that_a_shell_reads_back() {
    let outcome = run(
        job(1),
        r#"printf 'localhost slots=2\nfar.invalid:2\nfar.invalid\n' >h
        mpiexec -f h -x 'A=a b' -x HOME echo "it's" '$(id)' '' 2>error && exit 1
        grep -q 'far.invalid is another machine' error
        sed -n 's/^  [A-Za-z ]*: *//p' error | while read -r line; do
            eval "printf '%s|' $line"; echo
        done"#,
    );
    let starts = [
        "srun|--mpi|pmi2|--nodelist|localhost,far.invalid",
        "mpiexec.hydra|-hosts|localhost:2,far.invalid:3",
        "mpirun|--oversubscribe|--host|localhost:2,far.invalid:3|-x|HOME",
    ];
    let lines = starts.map(|start| format!("{start}|-n|5|env|A=a b|echo|it's|$(id)||\n"));
    assert_eq!(outcome.stdout, lines.concat());
}

#[test]
fn a_command_line_that_cannot_work_starts_nothing() {
    for (command, cause) in [
        ("mpiexec -n 2", "name a program"),
        ("mpiexec -n 1 echo :", "each side of ':'"),
        ("mpiexec -n", "-n lacks a value"),
        ("mpiexec -genv A", "-genv lacks a value"),
        ("mpiexec -x 1=2 echo", "name of a variable"),
        ("mpiexec --mca btl self echo", "there is no option --mca: it configures Open MPI"),
        ("mpiexec --map-by socket:PE=2 echo", "--cores-per-rank for PE=N"),
        ("SLURM_JOB_NUM_NODES=2 mpiexec -n 8 -ppn 4 echo", "Slurm has given this job 2 machines"),
        ("mpiexec -wdir nowhere echo", "cannot enter the folder 'nowhere'"),
        ("mpiexec -n 4000 echo : -n 97 echo", "4097 ranks"),
        ("mpiexec -n 2 --cores-per-rank 9999 echo", "lower -n or --cores-per-rank"),
        ("mpiexec --bind-to none --cores-per-rank 1 echo", "remove one"),
        ("mpiexec -f missing echo", "host file missing"),
        ("mpiexec -f /dev/null echo", "names no host"),
        ("mpiexec -f /dev/zero echo", "longer than 4 MiB"),
        (r"printf '\nlocalhost 4\n' >h; mpiexec -f h echo", "line 2"),
        ("SLURM_JOB_NUM_NODES=2 mpiexec -ppn 4 echo", "srun --mpi pmi2 --ntasks-per-node 4 echo"),
        ("MPIEXEC_TIMEOUT=soon mpiexec echo", "MPIEXEC_TIMEOUT"),
    ] {
        assert_eq!(run(job(1).fails_with(2).says(cause), command).stdout, "");
    }
}

#[test]
fn a_job_that_crowds_one_machine_of_an_allocation_gets_a_warning() {
    let warnings = |nodes, ranks| {
        let script = format!("SLURM_JOB_NUM_NODES={nodes} mpiexec -n {ranks} true");
        run(job(1), &script).stderr.matches("warning: Slurm has given").count()
    };
    let too_many = std::thread::available_parallelism().unwrap().get() + 1;
    assert_eq!([warnings(2, too_many), warnings(2, 1), warnings(1, too_many)], [1, 0, 0]);
}

#[test]
fn lines_may_name_their_rank() {
    let both = r#"-n 2 sh -c 'printf "out\nlast"; echo err >&2'"#;
    let outcome = run(job(1), &format!("mpiexec -l {both}"));
    assert_eq!(sorted_lines(&outcome.stdout), ["[0] last", "[0] out", "[1] last", "[1] out"]);
    assert_eq!(sorted_lines(&outcome.stderr), ["[0] err", "[1] err"]);
    let outcome = run(job(1), &format!("mpiexec --tag-output {both} 2>&1"));
    outcome.assert_stdout("[1,0]<stdout>:out\n").assert_stdout("[1,1]<stderr>:err\n");
}

#[test]
fn a_job_ends_at_its_time_limit() {
    for command in ["mpiexec --timeout 0.1", "MPIEXEC_TIMEOUT=0.1 mpiexec"] {
        let job = job(1).fails_with(124).says("time limit of 100ms");
        run(job, &format!("{command} -n 2 sleep 999"));
    }
    prints("MPIEXEC_TIMEOUT=0.001 mpiexec -timeout 0 -n 1 sh -c 'sleep 0.1; echo done'", &["done"]);
}
