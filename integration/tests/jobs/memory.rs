//! Registered, allocated and shared memory: whose pages a transfer uses, and when they go back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use ringbell::{Buffer, Communicator, Operation, testing};
use ringbell_integration::{Link, announce, await_event, on_every_link, on_real_links, until};
use rustix::process::{Pid, test_kill_process};

const MIB: usize = 1 << 20;

on_every_link!(
    a_forked_child_has_its_own_copy_of_allocated_memory,
    a_window_that_cannot_be_freed_by_all_is_freed_here,
);
on_real_links!(no_transfer_uses_pages_that_have_left_its_addresses);

/// Only a real device pins pages, and so only there can this go wrong.
fn no_transfer_uses_pages_that_have_left_its_addresses(link: Link) {
    link.job(2).arg("stale/").run_c("memory");
}

fn a_forked_child_has_its_own_copy_of_allocated_memory(link: Link) {
    link.job(2).arg("forked").run_c("memory");
}

fn a_window_that_cannot_be_freed_by_all_is_freed_here(link: Link) {
    link.job(2).arg("window-without-peer").fails_with(7).run_c("memory");
}

#[test]
fn valgrind_takes_received_bytes_for_initialised() {
    let job = Link::Shm.job(2).wrapper(r#"exec valgrind -q --error-exitcode=9 "$@""#);
    job.seconds(300).arg("fresh-buffers").run_c("memory");
}

#[test]
fn a_rank_may_have_more_blocks_than_mappings() {
    Link::Shm.job(2).arg("many-blocks").run_c("memory");
    Link::Shm.job(1).run(|_| {
        let world = ringbell::init().unwrap();
        let block = |index| world.allocate::<u8>(if index < 2000 { 8 } else { MIB }).unwrap();
        let blocks: Vec<_> = (0..70_000).map(block).collect();
        assert!(blocks.iter().step_by(1000).all(|block| block.last() == Some(&0)));
    });
}

#[test]
fn freed_blocks_count_against_no_limit() {
    let job = Link::Shm.job(2).wrapper(r#"ulimit -v 4000000; ulimit -f 4000000; exec "$@""#);
    job.arg("freed-blocks").run_c("memory");
}

/// The files of shared memory that this process has open, its own and its peers'.
fn segments() -> Vec<fs::Metadata> {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_segment = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|file| file.to_string_lossy().contains("memfd:ringbell"))
    };
    descriptors.filter(is_segment).filter_map(|path| fs::metadata(path).ok()).collect()
}

/// The bytes of shared memory that this process maps, its own and its peers'.
fn mapped_bytes() -> usize {
    let length = |line: &str| {
        let mut ends = line.split(['-', ' ']).map(|end| usize::from_str_radix(end, 16).unwrap());
        let start = ends.next().unwrap();
        ends.next().unwrap() - start
    };
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("memfd:ringbell")).map(length).sum()
}

fn pass(world: &Communicator, buffer: &mut Buffer<u8>, value: u8) {
    assert!(buffer[..MIB].iter().all(|&byte| byte == 0), "a new buffer is zeroed");
    if world.rank() == 0 {
        buffer[..MIB].fill(value);
        world.send(&buffer[..MIB], 1, 0).unwrap();
    } else {
        world.recv(&mut buffer[..MIB], 0, 0).unwrap();
    }
    assert!(buffer[..MIB].iter().all(|&byte| byte == value));
}

#[test]
fn buffers_windows_and_communicators_reuse_the_room_of_freed_ones() {
    Link::Shm.job(2).run(|_| {
        let world = ringbell::init().unwrap();
        let size_after_round = |round| {
            pass(&world, &mut world.allocate(MIB).unwrap(), round);
            let window = world.window::<u8>(MIB).unwrap();
            assert_eq!(window.local().get(MIB - 1), 0);
            window.local().set(MIB - 1, round);
            window.free().unwrap();
            let duplicate = world.dup().unwrap();
            (0..20).for_each(|_| duplicate.barrier().unwrap());
            drop(duplicate);
            world.barrier().unwrap();
            segments().iter().map(fs::Metadata::len).max().unwrap()
        };
        let sizes: Vec<_> = (1..200).map(size_after_round).collect();
        assert!(sizes.iter().all(|&size| size < 8 * MIB as u64), "{sizes:?}");
    });
}

#[test]
fn a_freed_buffer_does_not_stay_mapped_in_a_peer() {
    Link::Shm.job(2).run(|_| {
        const LARGE: usize = 64 * MIB;
        let world = ringbell::init().unwrap();
        for round in 1..10 {
            pass(&world, &mut world.allocate(LARGE + round * 4096).unwrap(), round as u8);
            world.barrier().unwrap();
            assert!(mapped_bytes() < 2 * LARGE, "at most the last one is mapped");
        }
        let idle = world.start(Operation::recv(vec![0_u8], 1 - world.rank(), 9)).unwrap();
        announce(&format!("freed-{}", world.rank()));
        await_event(&format!("freed-{}", 1 - world.rank()));
        (0..5000).for_each(|_| _ = idle.is_done());
        assert!(mapped_bytes() < LARGE);
        idle.cancel();
    });
}

#[test]
fn a_window_whose_peer_has_died_gives_its_memory_back() {
    // The launcher sees rank 1 go only when its wrapper does.
    let linger = r#""$@"; until [ -e "$INTEGRATION_SCRATCH/ended" ]; do sleep 0.02; done"#;
    let outcome = Link::Shm.job(2).wrapper(linger).any_status().run(|_| {
        let world = ringbell::init().unwrap();
        let window = world.window::<u8>(16 * MIB).unwrap();
        window.local().write(0, &vec![1; 16 * MIB]);
        let mut process = [std::process::id() as i32];
        world.broadcast(&mut process, 1).unwrap();
        let process = Pid::from_raw(process[0]).unwrap();
        if world.rank() == 1 {
            rustix::process::kill_process(process, rustix::process::Signal::KILL).unwrap();
        }
        until(|| test_kill_process(process).is_err());
        window.free().unwrap_err();
        let resident = segments().iter().map(|file| file.blocks() as usize * 512).sum::<usize>();
        let mapped = mapped_bytes();
        drop(world);
        println!("kept: {:?}", (resident / MIB, mapped / MIB, segments().len()));
        announce("ended");
    });
    outcome.assert_stdout("kept: (0, 0, 0)");
}

#[test]
fn a_rank_keeps_its_part_of_a_window_that_its_host_has_dropped() {
    Link::Shm.job(2).run(|_| {
        let world = ringbell::init().unwrap();
        let window = world.window::<u8>(MIB).unwrap();
        window.local().set(0, 7);
        window.fence().unwrap();
        announce(&format!("stored-{}", world.rank()));
        if world.rank() == 0 {
            await_event("stored-1");
            drop(window);
            world.allocate::<u8>(2 * MIB).unwrap().fill(1);
            announce("dropped");
        } else {
            await_event("dropped");
            assert_eq!(window.local().get(0), 7);
        }
    });
}

#[test]
fn threads_may_load_and_store_a_part_at_once() {
    testing::run(1, |world| {
        let window = world.window::<[u8; 24]>(1)?;
        let part = window.local();
        std::thread::scope(|scope| {
            scope.spawn(|| (1..=100).for_each(|value| part.set(0, [value; 24])));
            while part.get(0) != [100; 24] {
                assert!(part.get(0).iter().all(|&byte| byte <= 100));
            }
        });
        window.free()
    });
}
