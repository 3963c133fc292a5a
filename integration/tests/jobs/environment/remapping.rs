//! Ranks whose buffers get other pages between transfers. Only a real device pins pages, and so
//! only there would a stale registration show as wrong bytes.
#![allow(unsafe_code)]

use std::{ptr, slice, thread};

use fastrand::Rng;
use libc::{MAP_FIXED, MREMAP_FIXED, MREMAP_MAYMOVE, c_int, c_void};
use ringbell::Communicator;
use ringbell_integration::{Link, argument, on_every_link};
use ringbell_transport::Probe;

use super::limits::deny;

/// Long enough to be registered for one transfer where there is no cache.
const CAPACITY: usize = 640 << 10;
/// A multiple of every page size.
const PART: usize = 64 << 10;

on_every_link!(buffers_may_be_freed_remapped_and_forked_between_transfers);

/// The address of [`CAPACITY`] bytes.
enum Buffer {
    Allocated(usize),
    Mapped(usize),
}

/// # Safety
/// With `MAP_FIXED`, nothing uses the addresses.
unsafe fn map(start: *mut c_void, bytes: usize, flags: c_int) -> *mut c_void {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | flags;
    // SAFETY: passed on to the caller.
    let start =
        unsafe { libc::mmap(start, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start
}

impl Buffer {
    fn pair() -> [Self; 2] {
        // SAFETY: both calls only make new memory.
        let [allocated, mapped] =
            unsafe { [libc::calloc(CAPACITY, 1), map(ptr::null_mut(), CAPACITY, 0)] };
        [Self::Allocated(allocated as usize), Self::Mapped(mapped as usize)]
    }

    fn bytes(&mut self) -> &mut [u8] {
        let (Self::Allocated(start) | Self::Mapped(start)) = *self;
        // SAFETY: the bytes are initialised, and ours.
        unsafe { slice::from_raw_parts_mut(start as *mut u8, CAPACITY) }
    }

    fn disturb(&mut self, way: u8) {
        let (new, start) = (ptr::null_mut(), self.bytes().as_mut_ptr().cast::<c_void>());
        // SAFETY: the memory is ours and not borrowed, and `self` ends up with as much again. The
        // child only stores to its copy and exits.
        unsafe {
            match (self, way) {
                (_, 0) => match libc::fork() {
                    0 => {
                        start.write_bytes(0, CAPACITY);
                        libc::_exit(0)
                    }
                    child => assert_eq!(libc::waitpid(child, ptr::null_mut(), 0), child),
                },
                (Self::Allocated(address), _) => {
                    libc::free(start);
                    libc::malloc_trim(0);
                    *address = libc::calloc(CAPACITY, 1) as usize;
                }
                (Self::Mapped(address), 1) => {
                    assert_eq!(libc::munmap(start, CAPACITY), 0);
                    *address = map(new, CAPACITY, 0) as usize;
                }
                (_, 2) => assert_eq!(libc::madvise(start, PART, libc::MADV_DONTNEED), 0),
                (_, 3) => _ = map(start, PART, MAP_FIXED),
                _ => {
                    let how = MREMAP_MAYMOVE | MREMAP_FIXED;
                    assert_eq!(libc::mremap(map(new, PART, 0), PART, PART, how, start), start);
                }
            }
        }
    }
}

/// Both ranks call this with the same `tag`, which is also the seed.
fn churn(world: &Communicator, tag: i32) {
    let (rank, mut rng, mut buffers) = (world.rank(), Rng::with_seed(tag as u64), Buffer::pair());
    let mut value = 0;
    for round in 0..40 {
        let buffer = &mut buffers[rng.usize(..2)];
        let way = [rng.u8(..5), rng.u8(..5)][rank];
        match rng.bool() {
            true => buffer.disturb(way),
            false => thread::scope(|scope| _ = scope.spawn(|| buffer.disturb(way))),
        }
        let length = if rng.u8(..8) == 0 { CAPACITY } else { rng.usize(PART..2 * PART) };
        let bytes = &mut buffer.bytes()[rng.usize(..100)..length];
        // Often enough for the cache to keep making entries.
        for _ in 0..5 {
            value = value % 255 + 1;
            if rng.usize(..2) == rank {
                bytes.fill(value);
                world.send(&*bytes, 1 - rank, tag).unwrap();
            } else {
                world.recv(&mut *bytes, 1 - rank, tag).unwrap();
                let is_right = bytes[0] == value && bytes[1..] == bytes[..bytes.len() - 1];
                assert!(is_right, "wrong bytes in round {round} of seed {tag}");
            }
        }
    }
}

fn buffers_may_be_freed_remapped_and_forked_between_transfers(link: Link) {
    for is_denied in [false, true] {
        link.job(2).arg(is_denied).run(|link| {
            if argument(0) {
                deny(libc::SYS_userfaultfd, libc::EPERM);
            }
            let caches = link.is_verbs() && Probe::run().registration_cache.is_ok();
            assert!(!(caches && argument(0)));
            let world = ringbell::init().unwrap();
            thread::scope(|scope| {
                scope.spawn(|| churn(&world, 1));
                churn(&world, 2);
            });
            let counters = world.counters();
            let used = [counters.registration_hits > 20, counters.registration_invalidations > 5];
            assert_eq!(used, [caches; 2], "{counters:?}");
        });
    }
}

#[test]
fn a_buffer_from_malloc_is_registered_once_where_the_cache_is_on() {
    Link::Sim.job(2).run(|_| {
        let world = ringbell::init().unwrap();
        let mut buffer = vec![0_u8; 1 << 20];
        for round in 0..1000 {
            if world.rank() == 0 {
                buffer[round] = 1;
                world.send(&buffer, 1, 0).unwrap();
            } else {
                world.recv(&mut buffer, 0, 0).unwrap();
                assert_eq!(buffer[round..][..2], [1, 0]);
            }
        }
        let (counters, is_on) = (world.counters(), Probe::run().registration_cache.is_ok());
        assert_eq!((1..=4).contains(&counters.registrations), is_on, "{counters:?}");
    });
}
