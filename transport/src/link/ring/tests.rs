//! The rings' memory ordering, under loom: x86 would hide what other processors do not.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

use super::*;
use crate::memory::Mapping;

const SHAPE: Shape = Shape { slots: 2, key: 0x5eed, origin: u64::MAX };

/// One ring's memory, in which loom sees each word and each slot's bytes.
struct Shadow {
    pages: Mapping,
    words: Vec<(usize, AtomicU64)>,
    slots: Vec<UnsafeCell<()>>,
}

// SAFETY: loom runs one thread at a time, and reports the races.
#[allow(unsafe_code)]
unsafe impl Sync for Shadow {}

struct Watched {
    bytes: Mapped,
    shadow: Arc<Shadow>,
    /// To show that the test can fail: every ordering becomes this one.
    weakened: Option<Ordering>,
}

impl Watched {
    fn pair(weakened: Option<Ordering>) -> [Self; 2] {
        let words = [0, 8, SLOTS_AT, SLOTS_AT + SLOT].map(|at| (at, AtomicU64::new(0))).into();
        let slots = (0..=SHAPE.slots).map(|_| UnsafeCell::new(())).collect();
        let shadow =
            Arc::new(Shadow { pages: Mapping::private(SHAPE.bytes()).unwrap(), words, slots });
        // SAFETY: `shadow` keeps the pages, for these two ends alone.
        #[allow(unsafe_code)]
        let bytes = || unsafe { Mapped::new(shadow.pages.as_ptr(), shadow.pages.len()) };
        [(); 2].map(|()| Self { bytes: bytes(), shadow: shadow.clone(), weakened })
    }

    fn word(&self, at: usize) -> &AtomicU64 {
        &self.shadow.words.iter().find(|word| word.0 == at).unwrap().1
    }

    fn slots(&self, range: &Range<usize>) -> &[UnsafeCell<()>] {
        &self.shadow.slots[(range.start - SLOTS_AT) / SLOT..(range.end - SLOTS_AT).div_ceil(SLOT)]
    }
}

impl Cells for Watched {
    fn load(&self, at: usize, order: Ordering) -> u64 {
        self.word(at).load(self.weakened.unwrap_or(order))
    }

    fn store(&self, at: usize, word: u64, order: Ordering) {
        self.word(at).store(word, self.weakened.unwrap_or(order));
    }

    fn read(&self, range: Range<usize>) -> &[u8] {
        self.slots(&range).iter().for_each(|slot| slot.with(|_| ()));
        self.bytes.read(range)
    }

    fn snapshot(&mut self, range: Range<usize>) {
        self.bytes.snapshot(range);
    }

    fn write(&mut self, range: Range<usize>) -> &mut [u8] {
        self.slots(&range).iter().for_each(|slot| slot.with_mut(|_| ()));
        self.bytes.write(range)
    }
}

fn send(rings: &mut Rings<Watched>, byte: u8) {
    while !rings.has_room(1) {
        loom::thread::yield_now();
    }
    rings.push(&Head::new(Kind::Tiny, Params::default()), false, 1, |body| body[0] = byte);
}

fn receive(rings: &mut Rings<Watched>) -> u8 {
    loop {
        if rings.has_frame() {
            let frame = rings.frame();
            let byte = rings.body(frame)[0];
            rings.release(frame);
            return byte;
        }
        loom::thread::yield_now();
    }
}

/// Three frames through two slots, so that one slot is reused on credit.
fn explore(weakened: Option<Ordering>, credit_by_frame: bool) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let ([there_out, there_in], [back_out, back_in]) =
            (Watched::pair(weakened), Watched::pair(weakened));
        let mut sender = Rings::new(back_in, SHAPE, there_out, SHAPE, false);
        let mut receiver = Rings::new(there_in, SHAPE, back_out, SHAPE, false);
        let sending = loom::thread::spawn(move || {
            send(&mut sender, 1);
            send(&mut sender, 2);
            if credit_by_frame {
                assert_eq!(receive(&mut sender), 9);
            }
            send(&mut sender, 3);
        });
        assert_eq!(receive(&mut receiver), 1);
        if credit_by_frame {
            send(&mut receiver, 9);
        } else {
            receiver.write_credit_record(false);
        }
        assert_eq!([receive(&mut receiver), receive(&mut receiver)], [2, 3]);
        sending.join().unwrap();
    });
}

#[test]
fn loom_finds_no_race_with_credit_in_the_record() {
    explore(None, false);
}

#[test]
fn loom_finds_no_race_with_credit_on_a_frame() {
    explore(None, true);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn loom_finds_the_race_without_acquire_and_release() {
    explore(Some(Ordering::Relaxed), false);
}
