//! The receiver's side of a rendezvous.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use slab::Slab;

use super::Rts;
use crate::base::pause_point;
use crate::link::ring::{Head, Kind, Note};
use crate::link::{Direction, Link, RemoteBuffer};
use crate::memory::{Region, mark_defined};
use crate::protocol::Core;
use crate::protocol::channel::{Channel, Settles};

/// A `Fin` queues behind the writes of later windows, and the wire idles when they run out.
const REGISTERED_CHUNKS: usize = 8;
/// Two ranks that copy at once do not share a cache line, and seldom a page.
const SHARE_ALIGNMENT: usize = 4096;

/// Some bytes of a message, with the two requests between which they go.
#[derive(Clone)]
struct Part {
    receive: u32,
    send: u32,
    range: Range<usize>,
}

impl Part {
    fn with(&self, range: Range<usize>) -> Self {
        Self { range, ..*self }
    }
}

struct Window {
    /// What has not come yet.
    part: Part,
    /// With the length that the window had.
    region: Option<(Arc<Region>, usize)>,
    /// The sender was told where it is, and may write there.
    direct: bool,
}

#[derive(Default)]
pub(in crate::protocol) struct Inbound {
    windows: Slab<Window>,
    /// The bytes of the windows that have a region.
    registered: usize,
    /// Matched, and waiting for its turn to be registered.
    ungranted: VecDeque<Part>,
}

impl Inbound {
    /// What a window still lacks, and whether that may be written direct.
    pub(in crate::protocol) fn lacks(&self, window: u32) -> Option<(usize, bool)> {
        self.windows.get(window as usize).map(|window| (window.part.range.len(), window.direct))
    }

    pub(super) fn store(&self, core: &mut Core, window: u32, bytes: &[u8]) {
        let part = &self.windows[window as usize].part;
        core.requests[part.receive].buffer.get().unpack(part.range.start, bytes);
    }
}

impl Channel {
    /// Sets a message going that a receive has just matched.
    pub(in crate::protocol) fn accept(&mut self, core: &mut Core, receive: u32, announcement: Rts) {
        let entry = &core.requests[receive];
        let (bytes, wanted) = (entry.bytes, entry.bytes.min(entry.buffer.len()));
        let suits = wanted >= self.connection.thresholds.direct
            && entry.buffer.direct(self.connection.thresholds.piece).is_some();
        let part = Part { receive, send: announcement.send, range: 0..wanted };
        if wanted < bytes || bytes == 0 {
            self.report_taken(core, &part.with(wanted..bytes));
        }
        match (&self.connection.link, announcement.source.filter(|_| suits)) {
            _ if wanted == 0 => {}
            (Link::Shm(link), Some(source))
                if link.reaches(&source) && core.has_time_for(wanted) =>
            {
                self.copy_together(core, &part, &source)
            }
            (Link::Rdma(_), Some(_)) => {
                self.inbound.ungranted.push_back(part);
                self.grant_chunks(core);
            }
            (Link::Tcp(_), Some(_)) => self.grant_stream(core, part),
            _ => _ = self.grant(core, part, None, 0, &[]),
        }
    }

    fn report_taken(&mut self, core: &mut Core, part: &Part) {
        let bytes = part.range.len();
        let head = Head::new(Kind::Ack, Note { send: part.send, bytes, ..Note::default() });
        self.notify(core, head, &[], Some(Settles { request: part.receive, bytes }));
    }

    /// Opens a window. With no `place`, its bytes come through the ring.
    fn grant(
        &mut self,
        core: &mut Core,
        part: Part,
        region: Option<Arc<Region>>,
        key: u64,
        place: &[u8],
    ) -> usize {
        let window = self.inbound.windows.vacant_key();
        let note = Note {
            start: part.range.start,
            bytes: part.range.len(),
            key,
            send: part.send,
            window: window as u32,
        };
        let region = region.map(|region| (region, note.bytes));
        self.inbound.registered += region.as_ref().map_or(0, |region| region.1);
        self.inbound.windows.insert(Window { part, region, direct: !place.is_empty() });
        self.notify(core, Head::new(Kind::Cts, note), place, None);
        window
    }

    /// Offers the sender half of the copy and does the other. If the sender has not started by
    /// then, it may be computing: we do its half too.
    fn copy_together(&mut self, core: &mut Core, part: &Part, source: &RemoteBuffer) {
        let middle = part.range.end / 2 / SHARE_ALIGNMENT * SHARE_ALIGNMENT;
        let (mut ours, mut theirs) = (part.with(0..middle), part.with(middle..part.range.end));
        // Whichever way a buffer travels, the same core copies the same half, and may have it cached.
        if core.rank > self.peer {
            std::mem::swap(&mut ours, &mut theirs);
        }
        let offer = self.describe(core, part.receive, |channel, core, place| {
            let Link::Shm(link) = &mut channel.connection.link else {
                return None;
            };
            let share = (!place.is_empty()).then(|| link.offer_share())?;
            Some((share, channel.grant(core, theirs.clone(), None, share, place)))
        });
        pause_point();
        let has_ours = self.read(core, &ours, source);
        pause_point();
        // Before any report: once the sender has all of those, it may finish and wipe its claim.
        let takes_theirs = match (offer, &self.connection.link) {
            (Some((share, window)), Link::Shm(link)) => {
                link.take_back(share).then(|| self.inbound.windows.remove(window)).is_some()
            }
            _ => true,
        };
        self.report_read(core, ours, has_ours);
        pause_point();
        if takes_theirs {
            let has_theirs = self.read(core, &theirs, source);
            self.report_read(core, theirs, has_theirs);
        }
    }

    fn read(&mut self, core: &Core, part: &Part, source: &RemoteBuffer) -> bool {
        match (&mut self.connection.link, core.requests[part.receive].buffer.direct(0)) {
            (Link::Shm(link), Some(buffer)) => {
                link.copy(Direction::FromPeer, buffer, source, part.range.clone())
            }
            _ => false,
        }
    }

    /// What could not be read comes through the ring.
    fn report_read(&mut self, core: &mut Core, part: Part, was_read: bool) {
        if was_read {
            self.report_taken(core, &part);
        } else {
            self.grant(core, part, None, 0, &[]);
        }
    }

    /// Lets the link read the bytes from its socket straight into the buffer.
    fn grant_stream(&mut self, core: &mut Core, part: Part) {
        self.describe(core, part.receive, |channel, core, place| {
            let window = channel.grant(core, part.clone(), None, 0, place);
            if let (Link::Tcp(link), false) = (&mut channel.connection.link, place.is_empty()) {
                link.open_window(
                    window as u32,
                    core.requests[part.receive].buffer.get(),
                    part.range,
                );
            }
        });
    }

    fn grant_chunks(&mut self, core: &mut Core) {
        while let Link::Rdma(link) = &self.connection.link
            && self.inbound.registered < REGISTERED_CHUNKS * link.chunk()
            && let Some(rest) = self.inbound.ungranted.pop_front()
        {
            self.describe(core, rest.receive, |channel, core, place| {
                channel.grant_chunk(core, rest, place)
            });
        }
    }

    fn grant_chunk(&mut self, core: &mut Core, rest: Part, place: &[u8]) {
        let buffer = core.requests[rest.receive].buffer.direct(0).filter(|_| !place.is_empty());
        if let (Link::Rdma(link), Some(buffer)) = (&mut self.connection.link, buffer) {
            let cut = rest.range.end.min(rest.range.start + link.chunk());
            if let Some(region) = link.expose(buffer, rest.range.start..cut) {
                if cut < rest.range.end {
                    self.inbound.ungranted.push_front(rest.with(cut..rest.range.end));
                }
                let key = region.remote_key().into();
                self.grant(core, rest.with(rest.range.start..cut), Some(region), key, place);
                return;
            }
        }
        self.grant(core, rest, None, 0, &[]);
    }

    /// Accounts for bytes that have come into a window: so many, or all that were missing.
    pub(super) fn fill_window(&mut self, core: &mut Core, window: u32, bytes: Option<usize>) {
        let part = &mut self.inbound.windows[window as usize].part;
        if bytes.is_none() {
            mark_defined(&core.requests[part.receive].buffer.get(), part.range.clone());
        }
        let (receive, bytes) = (part.receive, bytes.unwrap_or(part.range.len()));
        part.range.start += bytes;
        if let Link::Tcp(link) = &mut self.connection.link {
            link.close_window(window);
        }
        if part.range.is_empty()
            && let Some((region, len)) = self.inbound.windows.remove(window as usize).region
        {
            drop(region);
            self.inbound.registered -= len;
            self.grant_chunks(core);
        }
        core.requests.advance(receive, bytes);
    }
}
