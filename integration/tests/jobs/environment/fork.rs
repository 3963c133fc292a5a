//! Ranks that start processes.
#![allow(unsafe_code)]

use std::process::Command;

use ringbell::Operation;
use ringbell_integration::{Link, on_every_link};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::{exercise, pattern};

on_every_link!(a_rank_may_fork_while_transfers_are_pending, a_rank_may_run_a_command);

/// Forks a child that keeps its copy of our memory and descriptors until it is killed.
fn fork_idler() -> Pid {
    // SAFETY: the child makes no call but `pause`, which is safe after a fork.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            loop {
                libc::pause();
            }
        }
        assert!(child > 0);
        Pid::from_raw(child).unwrap()
    }
}

fn a_rank_may_fork_while_transfers_are_pending(link: Link) {
    link.job(2).run(|link| {
        const LENGTH: usize = 1 << 20;
        let world = ringbell::init().unwrap();
        let peer = 1 - world.rank();
        exercise(&world, link).unwrap();

        let receive = Operation::recv(vec![0_u8; LENGTH], peer, 9);
        let receive = world.start(receive).unwrap();
        let mut kept = world.allocate::<u8>(LENGTH).unwrap();
        world.send_recv(&pattern(peer, LENGTH), peer, &mut kept, peer, 8).unwrap();
        let child = fork_idler();
        // Were these pages now copied on write, a device would go on reading the child's.
        kept.iter_mut().for_each(|byte| *byte = !*byte);
        world.send(&kept, peer, 9).unwrap();
        let (received, _) = receive.wait().unwrap();
        assert!(received.iter().map(|byte| !byte).eq(pattern(peer, LENGTH)));
        exercise(&world, link).unwrap();

        kill_process(child, Signal::KILL).unwrap();
        waitpid(Some(child), WaitOptions::empty()).unwrap();
        exercise(&world, link).unwrap();
    });
}

fn a_rank_may_run_a_command(link: Link) {
    link.job(2).run(|link| {
        let descriptors = || {
            let listing = Command::new("ls").arg("/proc/self/fd").output().unwrap();
            String::from_utf8(listing.stdout).unwrap().lines().count()
        };
        let before = descriptors();
        let world = ringbell::init().unwrap();
        exercise(&world, link).unwrap();
        assert_eq!(descriptors(), before - 1, "it inherits none of ours, nor PMI_FD");
        exercise(&world, link).unwrap();
    });
}
