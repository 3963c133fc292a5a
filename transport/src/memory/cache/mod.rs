//! The registration cache.
//!
//! A registration refers to pages, but is looked up by address. So it is kept only while the same
//! pages are known to be there: their owner vouches for them, or the monitor has seen no change.
#![allow(unsafe_code)]

mod backoff;
mod table;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use self::table::Table;
use super::monitor::{Listener, Monitor, Watch, overlap};
use super::registration::Registrars;
use super::{BufferRef, Mapping, Pinned, PinnedSpans, Region, Registrar};
use crate::base::{Counters, lock};
use crate::verbs::Access;

const LONGEST_CHUNK: usize = 1 << 20;
/// The sparsest layout that is registered, in bytes spanned per byte sent. Pinning a page costs far
/// less than copying it, but pinning a whole array for a few rows does not pay.
const MOST_SPAN_PER_BYTE: usize = 16;
/// Windows and cached regions leave a quarter of the budget to single transfers.
const LASTING_QUARTERS: usize = 3;
/// How long after its event `madvise` is taken to be still dropping pages.
const LONGEST_DISCARD: Duration = Duration::from_secs(1);

enum Watching {
    Off,
    /// The monitor starts with the first buffer that needs it.
    Unused,
    /// With the number of the next change to apply.
    On(&'static Monitor, usize),
}

struct State {
    table: Table,
    watching: Watching,
    /// Covers the recent discards, with the time of the last.
    discarded: Option<(Range<usize>, Instant)>,
}

impl State {
    fn apply_changes(&mut self) {
        while let Watching::On(monitor, next) = &mut self.watching
            && let Some(change) = monitor.change(next)
        {
            let span = change.span;
            self.table.invalidate(&span, true);
            if change.is_discard {
                let old = self.recent_discards().unwrap_or(&span);
                let all = old.start.min(span.start)..old.end.max(span.end);
                self.discarded = Some((all, Instant::now()));
            }
        }
    }

    fn recent_discards(&self) -> Option<&Range<usize>> {
        let (span, time) = self.discarded.as_ref()?;
        (time.elapsed() < LONGEST_DISCARD).then_some(span)
    }
}

pub(crate) struct RegistrationCache {
    registrars: Registrars,
    /// Its lock is taken before that of `state`.
    spans: Arc<PinnedSpans>,
    state: Mutex<State>,
    this: Weak<Self>,
}

impl RegistrationCache {
    /// `limit` is that on locked memory. Without `watches`, only `spans` are cached.
    pub(crate) fn new(
        rails: Vec<Arc<dyn Registrar>>,
        spans: Arc<PinnedSpans>,
        limit: usize,
        watches: bool,
    ) -> Arc<Self> {
        let watching = if watches { Watching::Unused } else { Watching::Off };
        let state = Mutex::new(State { table: Table::default(), watching, discarded: None });
        Arc::new_cyclic(|this| {
            spans.set_cache(this.clone());
            Self { registrars: Registrars::new(rails, limit), spans, state, this: this.clone() }
        })
    }

    /// How much of a message to register at once, so that several chunks can be on their way.
    pub(crate) fn chunk(&self) -> usize {
        (self.registrars.quarters(4) / 16).clamp(1, LONGEST_CHUNK)
    }

    /// Those that no connection counts.
    pub(crate) fn counters(&self) -> Counters {
        let table = &lock(&self.state).table;
        Counters {
            registration_hits: table.hits,
            registration_evictions: table.evictions,
            registration_invalidations: table.invalidations,
            ..Counters::default()
        }
    }

    pub(crate) fn allocate(&self, bytes: usize, access: Access) -> Result<Pinned, String> {
        let mapping =
            Mapping::private(bytes).map_err(|error| format!("no memory for a ring: {error}"))?;
        loop {
            // SAFETY: `Pinned` drops the registration before the mapping.
            match unsafe { self.registrars.on_every_rail(mapping.span(), access) } {
                // The program may lock memory too, and a ring has no fallback.
                Err(_) if lock(&self.state).table.evict() => {}
                keys => return Ok(Pinned { keys: keys?, mapping }),
            }
        }
    }

    /// Registers a span, unless the total would then exceed `quarters` / 4 of the budget even with
    /// no idle entry in the cache.
    ///
    /// # Safety
    /// What a peer is told to reach in the span stays valid until the region is dropped.
    pub(crate) unsafe fn register(
        &self,
        span: Range<usize>,
        access: Access,
        quarters: usize,
    ) -> Option<Region> {
        let evict = || lock(&self.state).table.evict();
        // SAFETY: passed on to the caller.
        unsafe { self.registrars.register(span, access, quarters, evict) }
    }

    /// Registers memory for one-sided access.
    ///
    /// # Safety
    /// The span stays valid until the region is dropped.
    pub(crate) unsafe fn expose(&self, span: Range<usize>, access: Access) -> Option<Region> {
        let bytes = Some(span.len()).filter(|&bytes| bytes > 0)?;
        // SAFETY: passed on to the caller.
        let region = unsafe { self.register(span, access, LASTING_QUARTERS) };
        if region.is_none() {
            tracing::warn!(
                bytes,
                "a window or region is not registered, and so is slow: see `ulimit -l`"
            );
        }
        region
    }

    /// Registers a part of a buffer for one transfer. None if that would not pay, or is refused.
    pub(crate) fn register_once(
        &self,
        buffer: BufferRef,
        range: Range<usize>,
        access: Access,
        counters: &mut Counters,
    ) -> Option<Arc<Region>> {
        let span = Some(buffer.span(range.clone()))
            .filter(|span| span.len() / MOST_SPAN_PER_BYTE <= range.len())?;
        // SAFETY: the buffer is valid until its transfers end, and they hold the region.
        let region = unsafe { self.register(span, access, 4) }?;
        counters.registrations += 1;
        Some(Arc::new(region))
    }

    /// The cached registration of all of the buffer, which is made on first use. None if the buffer
    /// cannot have one now.
    pub(crate) fn cached(
        &self,
        buffer: BufferRef,
        access: Access,
        counters: &mut Counters,
    ) -> Option<Arc<Region>> {
        let span = Some(buffer.span(0..buffer.len())).filter(|span| !span.is_empty())?;
        self.spans.with_enclosing(&span, |vouched| {
            let state = &mut *lock(&self.state);
            let mut found = state.table.find(&span, access);
            if let Some((_, true)) = found {
                self.catch_up(state)?;
                found = state.table.find(&span, access);
            }
            if let Some((key, _)) = found {
                return state.table.hit(key);
            }
            let region = match vouched {
                Some(whole) => self.insert(&mut state.table, whole, access, None),
                None => self.insert_watched(state, &span, buffer.len(), access),
            };
            region.inspect(|_| counters.registrations += 1)
        })
    }

    /// Applies every change that began before this call. None if that cannot be done now.
    fn catch_up(&self, state: &mut State) -> Option<&'static Monitor> {
        if let Watching::Unused = state.watching {
            let monitor = Monitor::get().inspect(|monitor| monitor.listen(self.this.clone()));
            state.watching = monitor.map_or(Watching::Off, |it| Watching::On(it, it.count()));
        }
        let Watching::On(monitor, _) = state.watching else { return None };
        monitor.catch_up().then(|| state.apply_changes())?;
        Some(monitor)
    }

    /// Makes an entry for a buffer of `bytes` that lies in `span`.
    fn insert_watched(
        &self,
        state: &mut State,
        span: &Range<usize>,
        bytes: usize,
        access: Access,
    ) -> Option<Arc<Region>> {
        let page = rustix::param::page_size();
        let pages = span.start / page * page..span.end.checked_next_multiple_of(page)?;
        let most = self.registrars.quarters(LASTING_QUARTERS);
        let is_sparse = span.len() / MOST_SPAN_PER_BYTE > bytes;
        if is_sparse || pages.len() > most || state.table.backoff.skips() {
            return None;
        }
        let monitor = self.catch_up(state)?;
        // The gaps of a layout may be another thread's, and about to lose the pages that we would pin.
        if span.len() > bytes && state.recent_discards().is_some_and(|it| overlap(it, &pages)) {
            return None;
        }
        // A page that is pinned read-only may be left behind by copy-on-write.
        let access = if access == Access::Send { Access::Receive } else { access };
        let pages = state.table.merged(pages, access, most / 2);
        // The watch comes first, so that no change after the pinning is missed.
        let watch = monitor.watch(pages.clone());
        let region = watch.and_then(|it| self.insert(&mut state.table, pages, access, Some(it)));
        if region.is_none() {
            state.table.backoff.on_waste();
        }
        region
    }

    fn insert(
        &self,
        table: &mut Table,
        span: Range<usize>,
        access: Access,
        watch: Option<Watch>,
    ) -> Option<Arc<Region>> {
        table.clear(&span, access);
        let evict = || table.evict();
        // SAFETY: peers are told only of buffers in flight, whose pages are those of the region.
        let region =
            unsafe { self.registrars.register(span.clone(), access, LASTING_QUARTERS, evict) }?;
        let region = Arc::new(region);
        table.insert(span, access, region.clone(), watch);
        Some(region)
    }

    /// Drops the entries of a span for which its owner no longer vouches.
    pub(super) fn forget(&self, span: &Range<usize>) {
        lock(&self.state).table.invalidate(span, false);
    }
}

impl Listener for RegistrationCache {
    fn on_changes(&self) {
        lock(&self.state).apply_changes();
    }
}
