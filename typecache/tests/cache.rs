//! The cache, and what layouts cost in memory. The cache is the process's, so the tests take turns.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ringbell_typecache::{Datatype, Order, Plain, RawBuffer, cache};

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size());
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that `work` allocates, and how many of them it keeps.
fn cost(work: impl FnOnce()) -> (usize, isize) {
    let (allocated, freed) = (ALLOCATED.get(), FREED.get());
    work();
    let allocated = ALLOCATED.get() - allocated;
    (allocated, allocated as isize - (FREED.get() - freed) as isize)
}

/// The cache in its first state, but for its counters and permanent entries.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    drop(column(2));
    cache::set_enabled(false);
    cache::set_enabled(true);
    cache::set_capacity(cache::DEFAULT_CAPACITY);
    turn
}

fn column(rows: usize) -> Datatype {
    Datatype::vector(rows, 1, 10, &f64::datatype()).unwrap()
}

fn is_cached(build: impl FnOnce() -> Datatype) -> bool {
    let hits = cache::statistics().hits;
    build();
    cache::statistics().hits > hits
}

fn irregular(blocks: usize) -> (Vec<usize>, Vec<isize>) {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..blocks as isize).map(|block| (rng.usize(2..5), 8 * block + rng.isize(0..3))).unzip()
}

#[test]
fn equal_arguments_give_the_same_entry_without_allocating() {
    let _turn = turn();
    let (lengths, places) = irregular(1000);
    let build = || {
        let face = Datatype::subarray(&[9, 9], &[7, 1], &[1, 1], Order::C, &column(3)).unwrap();
        Datatype::indexed(&lengths, &places, &face).unwrap()
    };
    let (first, before) = (build(), cache::statistics());
    assert_eq!(cost(|| assert!(build() == first)), (0, 0));
    drop(first);
    assert_eq!(cost(|| drop(build())), (0, 0));
    let after = cache::statistics();
    assert_eq!((after.hits - before.hits, after.misses - before.misses), (6, 0));
    assert!(column(3) != column(4));
}

#[test]
fn a_generic_struct_finds_its_datatype_without_allocating() {
    #[derive(Clone, Copy, Datatype)]
    #[datatype(crate = ringbell_typecache)]
    struct Tagged<T>(u8, T);

    let _turn = turn();
    let first = Tagged::<f64>::datatype();
    assert_eq!(cost(|| assert!(Tagged::<f64>::datatype() == first)), (0, 0));
}

#[test]
fn using_a_layout_allocates_nothing() {
    let _turn = turn();
    let (column, mut data, mut packed) = (column(100), vec![0f64; 1000], [0; 800]);
    let halo_exchange = || {
        column.pack_into(&data, 1, &mut packed).unwrap();
        column.unpack(&packed, &mut data[1..], 1).unwrap();
        let at = |origin| RawBuffer::within(data.as_ptr().cast_mut(), 1000, origin, 1, &column);
        assert!(at(0).unwrap().is_disjoint(&at(1).unwrap()));
        assert_eq!(at(0).unwrap().pieces(3..800).count(), 100);
    };
    assert_eq!(cost(halo_exchange), (0, 0));
}

#[test]
fn equal_bytes_share_one_plan() {
    let _turn = turn();
    let before = cache::statistics();
    let places: Vec<_> = (0..500).map(|row| 80 * row + 24).collect();
    let _held = [
        column(500),
        Datatype::hvector(500, 2, 80, &i32::datatype()).unwrap(),
        Datatype::hindexed_block(8, &places, &u8::datatype()).unwrap(),
        Datatype::subarray(&[10, 500], &[1, 500], &[9, 0], Order::Fortran, &u64::datatype())
            .unwrap(),
    ];
    let after = cache::statistics();
    assert_eq!((after.entries - before.entries, after.plans - before.plans), (4, 1));
}

#[test]
fn released_entries_stay_within_the_capacity() {
    let _turn = turn();
    const CAPACITY: usize = 64 << 10;
    cache::set_capacity(CAPACITY);
    let (held, evictions) = (column(2), cache::statistics().evictions);
    drop(column(3));
    let (_, kept) = cost(|| {
        for rows in 4..5000 {
            drop(column(rows));
            assert!(is_cached(|| column(3)), "the one in steady use was evicted");
            assert!(cache::statistics().released_bytes <= CAPACITY);
        }
    });
    assert!(kept < 2 * CAPACITY as isize, "{kept} bytes with the tables");
    assert!(cache::statistics().evictions > evictions + 4000);
    assert!(column(2) == held && is_cached(|| column(4999)) && !is_cached(|| column(4)));
}

#[test]
fn an_entry_too_large_to_keep_displaces_no_other() {
    let _turn = turn();
    cache::set_capacity(64 << 10);
    drop(column(3));
    let (lengths, places) = irregular(10_000);
    let (_, kept) = cost(|| drop(Datatype::indexed(&lengths, &places, &f64::datatype())));
    assert!(kept < 1024 && is_cached(|| column(3)));
}

#[test]
fn switched_off_it_keeps_nothing() {
    let _turn = turn();
    cache::set_enabled(false);
    let before = cache::statistics();
    assert!(column(5) != column(5));
    assert_eq!(column(2).pack(&[0f64; 11], 1).unwrap().len(), 16);
    let after = cache::statistics();
    assert_eq!(
        (after.hits, after.entries, after.plans),
        (before.hits, before.entries, before.plans)
    );
}

#[test]
fn a_transfer_and_a_parent_outlive_an_eviction() {
    let _turn = turn();
    cache::set_capacity(0);
    let pending = RawBuffer::new(4096 as *mut u8, 1, &column(300)).unwrap();
    let parent = Datatype::dup(&column(7)).unwrap();
    assert!(!is_cached(|| column(300)));
    assert_eq!(pending.pieces(0..2400).last().unwrap().address, 4096 + 299 * 80);
    let parts = parent.parts();
    assert!(parts[0].size() == 56 && parts[0] == column(7));
}

#[test]
fn the_retention_check_lists_what_the_program_holds() {
    #[derive(Clone, Copy, Datatype)]
    #[datatype(crate = ringbell_typecache)]
    struct Record(u8, [f64; 3]);

    let _turn = turn();
    let outer = Datatype::resized(0, 8, &column(4)).unwrap();
    let handles = [outer.clone(), outer];
    drop(Record::datatype());
    let lines: Vec<_> = cache::retained().iter().map(ToString::to_string).collect();
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert!(lines[0].starts_with("resized(0, 8) of vector(4, 1, 10) of f64: 2 handles, "));
    drop(handles);
    assert!(cache::retained().is_empty());
}

#[test]
fn threads_may_race_to_build_and_release() {
    let _turn = turn();
    let before = cache::statistics();
    cache::set_capacity(2000);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(seed);
                for rows in std::iter::repeat_with(|| rng.usize(2..8)).take(10_000) {
                    let outer = Datatype::dup(&column(rows)).unwrap();
                    assert_eq!(outer.parts()[0].size(), 8 * rows);
                }
            });
        }
    });
    cache::set_capacity(0);
    let after = cache::statistics();
    assert_eq!(
        (after.entries, after.plans, after.released_bytes),
        (before.entries, before.plans, 0)
    );
}

#[test]
fn a_vector_of_a_billion_blocks_takes_under_a_kibibyte() {
    let _turn = turn();
    let (allocated, _) = cost(|| assert!(!column(1_000_000_000).overlaps_itself(1)));
    assert!(allocated < 1024, "{allocated} bytes");
}

#[test]
fn a_list_takes_memory_in_proportion_to_its_blocks() {
    let _turn = turn();
    let [short, long] = [10_000, 100_000].map(|blocks| {
        let (lengths, places) = irregular(blocks);
        cost(|| {
            assert!(
                !Datatype::indexed(&lengths, &places, &f64::datatype()).unwrap().overlaps_itself(1)
            )
        })
    });
    assert!(long.0 <= 12 * short.0 && long.1 <= 12 * short.1, "{short:?}, {long:?}");
    assert!(cache::statistics().released_bytes as isize >= short.1 + long.1 - 1024);
}
