//! Jobs under the real launchers of Slurm, MPICH and Open MPI.

use ringbell::Any;
use ringbell_integration::{Job, Link, await_stdout};

use super::joining::{CLOSING, check_app_numbers};
use super::{HEAT, assert_serial, start_a_child_that_joins};

const HYDRA: &str = "mpiexec.hydra";
const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe";
/// Past the time limit, so that something must end the rank.
const ASLEEP: std::time::Duration = std::time::Duration::from_secs(999);

macro_rules! real {
    ($($test:ident: $body:expr;)*) => {$(
        #[test]
        #[ignore = "needs MPICH, Open MPI, Slurm and root: run `.ci/run install launchers`"]
        fn $test() {
            $body;
        }
    )*};
}

macro_rules! under_each {
    ($($launcher:ident = $command:expr;)*) => {$(
        mod $launcher {
            use super::*;

            real! {
                the_stencil_gives_the_serial_result: assert_serial(&job($command, 4).run_program(HEAT));
                a_c_program_runs: job($command, 3).arg("coll/").run_c("cases").assert_stdout("ok ");
                an_abort_ends_the_job: abort($command);
                a_death_ends_the_job: die($command);
                a_rank_that_never_joins_ends_the_job: stay_away($command);
                a_child_of_a_rank_does_not_join: job($command, 2).run(start_a_child_that_joins);
            }
        }
    )*};
}

under_each! {
    hydra = HYDRA;
    open_mpi = OPEN_MPI;
    slurm_pmi2 = "srun --mpi=pmi2 -N 2";
    slurm_pmix = "srun --mpi=pmix -N 2";
}

real! {
    srun_with_no_protocol_is_refused: refused("srun --mpi=none", "add `--mpi=pmi2`");
    hydra_with_a_port_is_refused: refused("mpiexec.hydra -pmi-port", "without `-pmi-port`");
    one_task_of_srun_is_a_job: assert_serial(&job("srun --mpi=none", 1).run_program(HEAT));
    hydra_numbers_its_programs: check_app_numbers(job(HYDRA, 1));
    open_mpi_numbers_its_programs: check_app_numbers(job(OPEN_MPI, 1));
    a_rank_takes_the_socket_from_its_wrapper: for launcher in [HYDRA, "srun --mpi=pmi2"] {
        job(launcher, 2).wrapper(CLOSING).run(start_a_child_that_joins);
    };
    open_mpi_s_own_libpmix_is_found_behind_a_shell: private_libpmix();
    a_program_typed_in_the_shell_of_srun_is_a_job_of_one_rank: typed_in_a_shell();
    ranks_that_differ_only_in_their_host_name_share_memory: {
        let rename = r#"exec unshare --uts sh -c 'hostname h$PMI_RANK && exec "$@"' sh "$@""#;
        assert_serial(&super::job(3).wrapper(rename).run_program(HEAT))
    };
    a_rank_joins_behind_a_wrapper_that_changes_its_user: {
        // By descriptor, since that user may be barred from the program's folder.
        let other = "exec 3<\"$1\"; set -- setpriv --reuid=65534 /proc/self/fd/3";
        assert_serial(&super::job(2).wrapper(&format!("{other}; {CLOSING}")).run_program(HEAT))
    };
    our_launcher_runs_inside_another: {
        let inner = format!("exec '{}' run -n 3 \"$@\"", ringbell_integration::launcher().display());
        let outcome = job("srun --mpi=pmix", 1).wrapper(&inner).run_program(HEAT);
        assert_serial(outcome.assert_stdout("[3, 1, 1] ranks"))
    };
}

fn job(launcher: &str, ranks: usize) -> Job {
    let slurm = if launcher.starts_with("srun") { "--slurm" } else { "" };
    let cluster = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/private-cluster");
    let script = format!("exec '{cluster}' {slurm} {launcher} -n {ranks} \"$@\"");
    Link::Shm.job(ranks).without_launcher().under(&script).seconds(120)
}

fn fail(job: Job, body: fn(Link)) -> ringbell_integration::Outcome {
    let outcome = job.any_status().run(body);
    assert!(!matches!(outcome.status, 0 | 125..=127), "status {}\n{outcome}", outcome.status);
    outcome
}

fn abort(launcher: &str) {
    let outcome = fail(job(launcher, 3).says("rank 1 aborted: no luck"), |_| {
        let world = ringbell::init().unwrap();
        if world.rank() == 1 {
            world.abort(7, "no luck");
        }
        std::thread::sleep(ASLEEP);
    });
    // Slurm reports the signal with which it ends the ranks.
    assert!(outcome.status == 7 || launcher.starts_with("srun"), "{}\n{outcome}", outcome.status);
}

/// One of the others waits for any rank, and one computes.
fn die(launcher: &str) {
    fail(job(launcher, 3), |_| {
        let world = ringbell::init().unwrap();
        match world.rank() {
            0 => drop(world.recv(&mut [0_u8], Any, 0)),
            1 => {
                println!("about to die");
                // A launcher may drop the output that is on its way.
                await_stdout("about to die");
                rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::KILL,
                )
                .unwrap();
            }
            _ => {}
        }
        std::thread::sleep(ASLEEP);
    })
    .assert_stdout("about to die");
}

fn stay_away(launcher: &str) {
    let script = "[ ${PMI_RANK:-$PMIX_RANK} = 1 ] && exec sleep 999; exec \"$@\"";
    let job = job(launcher, 2).wrapper(script).env("RINGBELL_START_TIMEOUT", "2");
    fail(job.says("did not all start within 2s"), |_| {
        eprintln!("{}", ringbell::init().unwrap_err());
        std::process::exit(3);
    });
}

fn refused(launcher: &str, remedy: &str) {
    let outcome = job(launcher, 2).fails_with(1).run_program(HEAT);
    assert_eq!(outcome.assert_stderr(remedy).stdout, "");
}

/// Only `mpirun` is told of this copy of the library.
fn private_libpmix() {
    let folder = tempfile::tempdir().unwrap();
    let copy = r#"cp "$(PATH=$PATH:/sbin ldconfig -p | grep -om1 '/.*/libpmix.so.2$')" "$FOLDER""#;
    super::job(1).without_launcher().env("FOLDER", folder.path()).run_script(copy);
    let job = job(OPEN_MPI, 2).env("LD_LIBRARY_PATH", folder.path()).arg(folder.path().display());
    job.wrapper("unset LD_LIBRARY_PATH; \"$@\"; exit").run(|_| {
        assert_eq!(ringbell::init().unwrap().size(), 2);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(maps.contains(&ringbell_integration::argument::<String>(0)));
    });
}

/// Launchers that are typed there still start their jobs.
fn typed_in_a_shell() {
    let typed = r#"$RANK alone; echo "$($RANK again)"; "$RINGBELL" run -n 2 $RANK ours
        srun --overlap --mpi=pmi2 -n 3 $RANK srun; exit"#;
    // `script` provides the terminal.
    let shell = r#"for mpi in none pmi2 pmix; do
        echo "$TYPED" | script -qec "srun --mpi=$mpi -n 4 --pty bash --norc" /dev/null; done"#;
    let cluster = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/private-cluster");
    let job =
        super::job(1).without_launcher().seconds(120).env("TYPED", typed).env("SHELLS", shell);
    let job = job.env("RINGBELL", ringbell_integration::launcher());
    let outcome =
        job.under(&format!("RANK=$1 exec '{cluster}' --slurm sh -c \"$SHELLS\"")).run(|_| {
            let size = ringbell::init().unwrap().size();
            println!("{} has {size}", ringbell_integration::argument::<String>(0));
        });
    for (line, ranks) in
        [("alone has 1", 1), ("again has 1", 1), ("ours has 2", 2), ("srun has 3", 3)]
    {
        assert_eq!(outcome.stdout.matches(line).count(), 3 * ranks, "{line}\n{outcome}");
    }
}
