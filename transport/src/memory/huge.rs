//! Huge pages for buffers that are copied again and again.
//!
//! Half the time of a `process_vm_readv` goes into pinning the buffer page by page. A huge page is
//! pinned at once, but making one means moving its bytes. So a range is collapsed into one only
//! after its pinning has cost as much as that move would. Contents and addresses stay as they are.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use foldhash::HashMap;

const HUGE_PAGE: usize = 2 << 20;
/// About what the kernel pins in a microsecond.
const BYTES_PER_MICROSECOND: usize = 16 << 10;
/// The least traffic through a range, in bytes, that justifies collapsing it.
const LEAST_THRESHOLD: usize = 16 << 20;
/// A collapse that returns sooner has found a huge page there, or was refused.
const SHORTEST_MOVE: Duration = Duration::from_micros(50);
const MOVES_PER_TRANSFER: usize = 4;
const MOST_RANGES: usize = 4096;

/// The traffic through one huge page's worth of addresses.
#[derive(Default)]
struct Traffic {
    bytes: usize,
    /// Earlier collapses. Each doubles the threshold, since the memory may have been freed or the
    /// kernel may refuse.
    attempts: u32,
}

pub(crate) struct HugePages {
    wanted: bool,
    ranges: HashMap<usize, Traffic>,
    threshold: usize,
}

impl HugePages {
    pub(crate) fn new(wanted: bool) -> Self {
        Self { wanted, ranges: HashMap::default(), threshold: LEAST_THRESHOLD }
    }

    /// Counts a span that is about to be pinned, and collapses its ranges that pass the threshold.
    pub(crate) fn note(&mut self, span: Range<usize>) {
        if self.wanted && *PERMITTED {
            self.count(span, collapse);
        }
    }

    fn count(&mut self, span: Range<usize>, mut collapse: impl FnMut(usize) -> Duration) {
        let mut moves = 0;
        for start in (span.start / HUGE_PAGE * HUGE_PAGE..span.end).step_by(HUGE_PAGE) {
            if self.ranges.len() > MOST_RANGES {
                self.ranges.clear();
            }
            let traffic = self.ranges.entry(start).or_default();
            traffic.bytes += span.end.min(start + HUGE_PAGE) - span.start.max(start);
            if traffic.bytes >> traffic.attempts < self.threshold || moves == MOVES_PER_TRANSFER {
                continue;
            }
            *traffic = Traffic { bytes: 0, attempts: traffic.attempts + 1 };
            let took = collapse(start);
            if took >= SHORTEST_MOVE {
                moves += 1;
                // One slow call, as when this rank is descheduled, must not rule out all later
                // ones.
                let threshold = took.as_micros() as usize * BYTES_PER_MICROSECOND;
                self.threshold = threshold.clamp(LEAST_THRESHOLD, 2 * self.threshold);
            }
        }
    }
}

/// Whether the administrator allows huge pages. `MADV_COLLAPSE` itself ignores that setting.
static PERMITTED: LazyLock<bool> = LazyLock::new(|| {
    let modes = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    rustix::param::page_size() == 4096 && modes.is_ok_and(|modes| !modes.contains("[never]"))
});

fn collapse(start: usize) -> Duration {
    let began = Instant::now();
    super::mapping::collapse(start..start + HUGE_PAGE);
    began.elapsed()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pages that are collapsed in so many transfers of `span`, if each call takes `cost`.
    fn collapsed(span: Range<usize>, transfers: usize, cost: Duration) -> Vec<usize> {
        let (mut pages, mut calls) = (HugePages::new(true), Vec::new());
        for _ in 0..transfers {
            pages.count(span.clone(), |start| {
                calls.push(start / HUGE_PAGE);
                cost
            });
        }
        calls
    }

    #[test]
    fn only_a_buffer_that_is_used_often_is_moved_and_then_ever_more_rarely() {
        let (quick, buffer) = (Duration::from_micros(300), HUGE_PAGE..HUGE_PAGE * 5 / 2);
        assert_eq!(collapsed(buffer.clone(), 7, quick), [0; 0]);
        assert_eq!(collapsed(buffer.clone(), 16, quick), [1, 2]);
        assert!(collapsed(buffer, 100_000, quick).len() < 30);
    }

    #[test]
    fn slow_moves_never_cost_much_more_than_the_pinning_before_them() {
        let (slow, buffer) = (Duration::from_millis(5), 0..100 * HUGE_PAGE);
        for transfers in [8, 20, 50, 200] {
            let moves = collapsed(buffer.clone(), transfers, slow).len();
            let pinning = transfers * buffer.len() / BYTES_PER_MICROSECOND;
            assert!(moves > 0 && moves * slow.as_micros() as usize <= pinning, "{moves}");
        }
    }

    #[test]
    fn contents_stay() {
        let words: Vec<usize> = (0..HUGE_PAGE).collect();
        let span = words.as_ptr_range();
        let mut pages = HugePages::new(true);
        (0..50).for_each(|_| pages.note(span.start.addr()..span.end.addr()));
        assert!(std::hint::black_box(words).into_iter().eq(0..HUGE_PAGE));
    }
}
