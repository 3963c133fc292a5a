//! Ranks that the system keeps short: of locked memory, system calls, `/dev/shm` or descriptors.
#![allow(unsafe_code)]

use std::{fs, io};

use ringbell_integration::{Link, argument, launcher_rank, on_every_link, on_real_links};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet};

use super::{exercise, join_and_exercise};

on_every_link!(
    one_mebibyte_of_locked_memory_is_enough,
    too_little_locked_memory_matters_only_to_verbs_and_is_named,
    denied_copies_between_processes_are_done_without,
    a_small_dev_shm_is_enough,
    every_pair_can_talk_from_a_low_limit_on_files,
);
// The simulated adapter copies between the processes, which this forbids.
on_real_links!(ranks_may_be_closed_to_inspection);

/// Root is exempt from what these tests impose. Threads that start later inherit the loss.
fn give_up(capability: CapabilitySet) {
    let mut sets = thread::capabilities(None).unwrap();
    sets.effective -= capability;
    sets.permitted -= capability;
    thread::set_capabilities(None, sets).unwrap();
}

fn limit_locked_memory(bytes: u64) {
    give_up(CapabilitySet::IPC_LOCK);
    let hard = process::getrlimit(Resource::Memlock).maximum;
    let current = Some(bytes.min(hard.unwrap_or(bytes)));
    let maximum = current;
    process::setrlimit(Resource::Memlock, Rlimit { current, maximum }).unwrap();

    let more = vec![0_u8; bytes as usize + 8192];
    // SAFETY: locking changes no byte.
    let locked = unsafe { libc::mlock(more.as_ptr().cast(), more.len()) };
    assert_eq!(locked, -1, "the limit does not bite");
}

fn one_mebibyte_of_locked_memory_is_enough(link: Link) {
    for ranks in [2, 4, 8] {
        link.job(ranks).env("SIM_MEMLOCK", "1").run(|link| {
            limit_locked_memory(1 << 20);
            let world = ringbell::init().unwrap();
            exercise(&world, link).unwrap();
            greet_everyone(&world);
        });
    }
}

fn too_little_locked_memory_matters_only_to_verbs_and_is_named(link: Link) {
    for bytes in [0, 16 << 10] {
        let job = link.job(2).arg(bytes).fails_with(if link.is_verbs() { 101 } else { 0 });
        let outcome = job.env("SIM_MEMLOCK", "1").run(|link| {
            limit_locked_memory(argument(0));
            join_and_exercise(link);
        });
        assert_eq!(outcome.stderr.contains("ulimit -l"), link.is_verbs(), "{outcome}");
    }
}

/// Makes a system call fail with `errno`, as the filter of a container does.
pub(super) fn deny(call: libc::c_long, errno: i32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    thread::set_no_new_privs(true).unwrap();
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program, which is as long as it says.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &program) }, 0);
    // SAFETY: the calls that we deny are given nothing to copy.
    assert_eq!(unsafe { libc::syscall(call, 0_i64, 0_i64, 0_i64, 0_i64, 0_i64, 0_i64) }, -1);
    assert_eq!(io::Error::last_os_error().raw_os_error(), Some(errno));
}

fn denied_copies_between_processes_are_done_without(link: Link) {
    // What ranks 0 and 1 may not do.
    let mixes = [["rw", "rw"], ["r", "r"], ["w", "w"], ["rw", ""], ["r", "w"]];
    for denied in &mixes[..link.pick(mixes.len(), 1)] {
        link.job(2).args(denied).run(|link| {
            let errno = [libc::EPERM, libc::ENOSYS][launcher_rank()];
            for letter in argument::<String>(launcher_rank()).chars() {
                match letter {
                    'r' => deny(libc::SYS_process_vm_readv, errno),
                    _ => deny(libc::SYS_process_vm_writev, errno),
                }
            }
            join_and_exercise(link);
        });
    }
}

/// This also closes `/proc/PID/fd` and `pidfd_getfd` to the peers.
fn ranks_may_be_closed_to_inspection(link: Link) {
    link.job(3).run(|link| {
        give_up(CapabilitySet::SYS_PTRACE);
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        join_and_exercise(link);
    });
}

/// Not every user may mount, so the ranks also check that they keep nothing there.
fn a_small_dev_shm_is_enough(link: Link) {
    let script = r#"
        shrink='mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'
        for flags in -m -rm; do
            unshare $flags sh -c "$shrink" sh true && exec unshare $flags sh -c "$shrink" sh "$@"
        done
        exec "$@""#;
    link.job(4).under(script).run(|link| {
        let world = ringbell::init().unwrap();
        let mut large = world.allocate::<u8>(link.pick(80, 20) << 20).unwrap();
        large.fill(1);
        exercise(&world, link).unwrap();
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("/dev/shm"));
    });
}

fn greet_everyone(world: &ringbell::Communicator) {
    let (rank, size) = (world.rank(), world.size());
    for distance in 1..size {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let mut greeting = [u64::MAX];
        world.send_recv(&[rank as u64], to, &mut greeting, from, 0).unwrap();
        assert_eq!(greeting, [from as u64]);
    }
}

fn every_pair_can_talk_from_a_low_limit_on_files(link: Link) {
    let job = link.job(link.pick(64, 10)).under("ulimit -Sn 16 && exec \"$@\"");
    job.run(|_| greet_everyone(&ringbell::init().unwrap()));
}
