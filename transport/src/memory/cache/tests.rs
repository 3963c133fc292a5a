//! The cache on real memory and the real monitor, with a device that only notes what it pins.

use std::collections::HashMap;
use std::sync::MutexGuard;
use std::{ptr, thread};

use fastrand::Rng;
use ringbell_typecache::{Datatype, Element, RawBuffer};

use super::*;
use crate::memory::can_watch;
use crate::memory::monitor::LOG_ENTRIES;
use crate::os::{Userfault, anonymous_mappings, in_child};

fn page() -> usize {
    rustix::param::page_size()
}

/// Anonymous pages between two that cannot be touched, so that they are a mapping of their own.
struct Arena(Mapping);

impl Arena {
    fn new(pages: usize) -> Self {
        let this = Self(Mapping::private((pages + 2) * page()).unwrap());
        for guard in [this.0.span().start, this.0.span().end - page()] {
            // SAFETY: the page is ours, and unused.
            assert_eq!(unsafe { libc::mprotect(guard as _, page(), libc::PROT_NONE) }, 0);
        }
        this
    }

    fn span(&self, pages: Range<usize>) -> Range<usize> {
        let address = |index| self.0.span().start + (1 + index) * page();
        address(pages.start)..address(pages.end)
    }
}

const WAYS_TO_REPLACE: u8 = 4;

/// Gives a part of an arena other pages.
fn replace(span: &Range<usize>, way: u8) {
    let (start, len) = (span.start as *mut libc::c_void, span.len());
    let (rights, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the span is in an arena, which nothing reads, and stays mapped throughout.
    unsafe {
        match way {
            0 => assert_eq!(libc::mmap(start, len, rights, flags | libc::MAP_FIXED, -1, 0), start),
            1 => assert_eq!(libc::madvise(start, len, libc::MADV_DONTNEED), 0),
            2 => {
                let new = libc::mmap(ptr::null_mut(), len, rights, flags, -1, 0);
                let how = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                assert_eq!(libc::mremap(new, len, len, how, start), start);
            }
            // One page at a time, since the span may be several mappings by now.
            _ => span.clone().step_by(page()).for_each(|old| {
                let how = libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP;
                let new = libc::mremap(old as _, page(), page(), how, 0_usize);
                assert_eq!(libc::munmap(new, page()), 0);
            }),
        }
    }
}

#[derive(Default)]
struct Pins {
    /// By address, how often a page has been replaced.
    generations: HashMap<usize, u32>,
    /// By key, the generation of each page of a live region.
    regions: HashMap<u32, HashMap<usize, u32>>,
    keys: u32,
    pages_ever: usize,
}

#[derive(Default)]
struct Device(Mutex<Pins>);

struct Pin(Arc<Device>, u32);

impl Drop for Pin {
    fn drop(&mut self) {
        lock(&self.0.0).regions.remove(&self.1);
    }
}

fn pages_of(span: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
    (span.start / page() * page()..span.end).step_by(page())
}

impl Registrar for Device {
    unsafe fn register(
        self: Arc<Self>,
        span: Range<usize>,
        _: Access,
    ) -> Result<(u32, u32, Box<dyn Send + Sync>), String> {
        let pins = &mut *lock(&self.0);
        let pages = pages_of(&span).map(|at| (at, *pins.generations.entry(at).or_default()));
        let pages = HashMap::from_iter(pages);
        pins.keys += 1;
        pins.pages_ever += pages.len();
        pins.regions.insert(pins.keys, pages);
        Ok((pins.keys, pins.keys, Box::new(Pin(self.clone(), pins.keys))))
    }

    fn has_failed(&self) -> bool {
        false
    }
}

struct Rig {
    cache: Arc<RegistrationCache>,
    device: Arc<Device>,
}

/// Lets one test run at a time, since a look-up gives up while another thread unmaps. None where
/// `userfaultfd` is denied.
fn alone() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    can_watch().ok().map(|()| lock(&TURN))
}

impl Rig {
    /// With a budget of so many pages.
    fn new(pages: usize) -> Self {
        let device = Arc::<Device>::default();
        let limit = 2 * pages * page();
        Self {
            cache: RegistrationCache::new(vec![device.clone()], <_>::default(), limit, true),
            device,
        }
    }

    /// Checks that a region from the cache has the pages that are there now.
    fn look_up(&self, buffer: &RawBuffer, access: Access) -> Option<Arc<Region>> {
        // SAFETY: nothing reads or writes it.
        let reference = unsafe { BufferRef::new(buffer) };
        let region = self.cache.cached(reference, access, &mut Counters::default())?;
        let pins = lock(&self.device.0);
        for at in pages_of(&buffer.span(0..buffer.len())) {
            assert_eq!(
                pins.regions[&region.keys.local_keys[0]][&at], pins.generations[&at],
                "stale"
            );
        }
        Some(region)
    }

    fn get(&self, span: Range<usize>) -> Option<Arc<Region>> {
        self.look_up(&RawBuffer::contiguous(span.start as _, span.len()), Access::Send)
    }

    fn replace(&self, span: Range<usize>, way: u8) {
        let mut pins = lock(&self.device.0);
        pages_of(&span).for_each(|at| *pins.generations.entry(at).or_default() += 1);
        drop(pins);
        replace(&span, way);
    }

    fn registrations(&self) -> u32 {
        lock(&self.device.0).keys
    }

    fn pinned_pages(&self) -> usize {
        lock(&self.device.0).regions.values().map(HashMap::len).sum()
    }
}

fn eventually(happened: impl Fn() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < Duration::from_secs(60), "nothing happened");
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn no_region_is_stale_or_over_the_budget_whatever_happens_to_the_pages() {
    const PAGES: usize = 96;
    let Some(_turn) = alone() else { return };
    let mut totals = Counters::default();
    for seed in 0..24 {
        let (rng, arena) = (&mut Rng::with_seed(seed), Arena::new(PAGES));
        let budget = [32, 4096][seed as usize % 2];
        // Two endpoints share the monitor, and neither may end the other's watch.
        let rigs = [(); 2].map(|()| Rig::new(budget));
        let (mut held, mut guard) = (Vec::new(), None);
        for _ in 0..300 {
            let (rig, first) = (&rigs[rng.usize(..2)], rng.usize(..PAGES - 8));
            let span = arena.span(first..first + rng.usize(1..=8));
            match rng.u8(..10) {
                0 | 1 => {
                    drop(guard.take());
                    let way = rng.u8(..WAYS_TO_REPLACE);
                    for mut pins in rigs.iter().map(|rig| lock(&rig.device.0)) {
                        pages_of(&span)
                            .for_each(|at| *pins.generations.entry(at).or_default() += 1);
                    }
                    replace(&span, way);
                }
                2 => guard = Some(rig.cache.spans.insert(span, None)),
                3 => held.clear(),
                _ => {
                    let access = [Access::Send, Access::Receive, Access::Grant][rng.usize(..3)];
                    let skipped = rng.usize(..page());
                    let buffer =
                        RawBuffer::contiguous((span.start + skipped) as _, span.len() - skipped);
                    held.extend((0..rng.u8(1..8)).filter_map(|_| rig.look_up(&buffer, access)));
                }
            }
            assert!(rig.pinned_pages() <= budget, "seed {seed}");
        }
        rigs.iter().for_each(|rig| totals.add(&rig.cache.counters()));
    }
    let Counters { registration_hits, registration_evictions, registration_invalidations, .. } =
        totals;
    assert!(registration_hits.min(registration_evictions).min(registration_invalidations) > 200);
}

#[test]
fn a_change_shows_before_its_event_is_read() {
    let Some(_turn) = alone() else { return };
    let (events, arena) = (Userfault::open().unwrap(), Arena::new(1));
    let span = arena.span(0..1);
    events.watch(&span).unwrap();
    assert!(!events.is_changing());
    let (was_changing, change) = thread::scope(|scope| {
        scope.spawn(|| replace(&span, 0));
        events.wait();
        (events.is_changing(), events.read())
    });
    assert!(was_changing && !events.is_changing());
    assert_eq!(change.unwrap().unwrap().span, span);
}

#[test]
fn addresses_that_another_thread_is_still_unmapping_are_not_found() {
    let Some(_turn) = alone() else { return };
    let rig = Rig::new(4096);
    let reuse_addresses = || {
        for _ in 0..1500 {
            let mapping = Mapping::private(4 * page()).unwrap();
            let mut pins = lock(&rig.device.0);
            pages_of(&mapping.span()).for_each(|at| *pins.generations.entry(at).or_default() += 1);
            drop(pins);
            (0..5).for_each(|_| _ = rig.get(mapping.span()));
        }
    };
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(reuse_addresses)));
    assert!(rig.cache.counters().registration_invalidations > 0);
}

#[test]
fn a_log_that_has_overflowed_invalidates_everything() {
    let Some(_turn) = alone() else { return };
    let (rig, arena) = (Rig::new(64), Arena::new(4));
    rig.get(arena.span(0..1)).unwrap();
    let state = lock(&rig.cache.state);
    rig.replace(arena.span(0..1), 1);
    (0..LOG_ENTRIES).for_each(|_| replace(&arena.span(3..4), 1));
    drop(state);
    rig.get(arena.span(0..1)).unwrap();
}

#[test]
fn freed_memory_is_unpinned_with_no_further_call() {
    let Some(_turn) = alone() else { return };
    let (rig, arena) = (Rig::new(64), Arena::new(8));
    rig.get(arena.span(0..8)).unwrap();
    assert_eq!(rig.pinned_pages(), 8);
    drop(arena);
    eventually(|| rig.pinned_pages() == 0);
}

#[test]
fn slices_of_an_array_merge_without_registering_it_again_for_each() {
    let Some(_turn) = alone() else { return };
    let (rig, arena) = (Rig::new(1 << 16), Arena::new(512));
    let walk = || (0..512).for_each(|index| _ = rig.get(arena.span(index..index + 1)).unwrap());
    walk();
    walk();
    let pins = lock(&rig.device.0);
    assert!(pins.keys == 512 && pins.regions.len() < 10 && pins.pages_ever < 10 * 512);
}

#[test]
fn a_window_takes_the_room_of_the_least_recently_used_idle_entry() {
    let Some(_turn) = alone() else { return };
    let (rig, arena) = (Rig::new(16), Arena::new(20));
    let [busy, old, recent, window] = [0, 5, 10, 15].map(|first| arena.span(first..first + 4));
    let _region = rig.get(busy.clone()).unwrap();
    assert!([&recent, &old, &recent].into_iter().all(|span| rig.get(span.clone()).is_some()));
    // SAFETY: the arena outlives the region.
    let _window = unsafe { rig.cache.expose(window, Access::Window) }.unwrap();
    assert!(rig.get(busy).is_some() && rig.get(recent).is_some());
    assert_eq!((rig.registrations(), rig.cache.counters().registration_evictions), (4, 1));
}

#[test]
fn buffers_that_are_used_once_soon_get_no_entry_and_a_lasting_one_still_does() {
    let Some(_turn) = alone() else { return };
    let (rig, arena) = (Rig::new(64), Arena::new(8));
    for _ in 0..1000 {
        rig.get(arena.span(0..2));
        rig.replace(arena.span(0..2), 0);
    }
    assert!(rig.registrations() < 40, "{}", rig.registrations());
    assert!((0..256).any(|_| rig.get(arena.span(4..8)).is_some()));
}

#[test]
fn shared_memory_and_that_of_another_userfaultfd_are_not_cached() {
    let Some(_turn) = alone() else { return };
    let (rig, arena) = (Rig::new(64), Arena::new(1));
    let block = crate::memory::Segment::new().unwrap().allocate(page()).unwrap();
    let theirs = Userfault::open().unwrap();
    theirs.watch(&arena.span(0..1)).unwrap();
    let found = [block.mapping.span(), arena.span(0..1)].map(|span| rig.get(span).is_some());
    theirs.unwatch(&arena.span(0..1)).unwrap();
    assert_eq!(found, [false; 2]);
}

#[test]
fn a_layout_is_not_cached_just_after_a_discard_in_its_gaps() {
    let Some(_turn) = alone() else { return };
    let (rig, arena) = (Rig::new(64), Arena::new(8));
    let rows = Datatype::vector(2, page(), 2 * page() as isize, &Datatype::of(Element::Byte));
    let rows = RawBuffer::new(arena.span(0..3).start as _, 1, &rows.unwrap()).unwrap();
    rig.get(arena.span(7..8)).unwrap();
    let start = Instant::now();
    rig.replace(arena.span(1..2), 1);
    assert!(rig.look_up(&rows, Access::Send).is_none() || start.elapsed() >= LONGEST_DISCARD);
    eventually(|| rig.look_up(&rows, Access::Send).is_some());
}

#[test]
fn a_mapping_is_not_split_and_is_watched_until_this_process_is_done_with_it() {
    let Some(_turn) = alone() else { return };
    let (mut rig, arena) = (Some(Rig::new(64)), Arena::new(8));
    let (part, whole) = (arena.span(2..4), arena.span(0..8));
    let is_free = || {
        let theirs = Userfault::open().unwrap();
        theirs.unwatch(&whole).is_ok()
    };
    rig.as_ref().unwrap().get(part.clone()).unwrap();
    assert_eq!(anonymous_mappings(&part), Some(whole.clone()));
    in_child(|| {
        replace(&part, 0);
        rig.take().is_some() && Monitor::get().is_none()
    });
    assert!(!is_free());
    drop(rig);
    eventually(is_free);
}
