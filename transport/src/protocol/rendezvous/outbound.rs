//! The sender's side of a rendezvous.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::{Envelope, pause_point};
use crate::link::ring::{Head, Kind, Note, slots_for};
use crate::link::{BulkWrite, Direction, Link, RemoteBuffer};
use crate::protocol::Core;
use crate::protocol::channel::{Channel, Settles};

/// Bytes of a send that the receiver has asked for.
struct Granted {
    send: u32,
    window: u32,
    range: Range<usize>,
}

#[derive(Default)]
pub(in crate::protocol) struct Outbound {
    through_ring: VecDeque<Granted>,
    /// The first `posted` of these are wholly with the device.
    direct: VecDeque<(Granted, BulkWrite)>,
    posted: usize,
    /// Straight into a socket, each with the part that has yet to go.
    streamed: VecDeque<(Granted, Range<usize>)>,
}

impl Outbound {
    #[inline]
    pub(in crate::protocol) fn is_empty(&self) -> bool {
        self.through_ring.is_empty() && self.direct.is_empty() && self.streamed.is_empty()
    }
}

impl Channel {
    /// Pushes the announcement of a send, if there is room.
    pub(in crate::protocol) fn announce(
        &mut self,
        core: &mut Core,
        send: u32,
        to: Envelope,
        suits_eager: bool,
    ) -> bool {
        let (bytes, key) = (core.requests[send].bytes, suits_eager.into());
        let note = Note { bytes, key, send, ..Note::default() };
        let head = Head::of_message(Kind::Rts, to, note);
        let pushed = self.describe(core, send, |channel, core, place| {
            channel.push_notice(core, &head, place, &None)
        });
        if pushed {
            core.requests.announce(send);
            self.note_sent(to);
        }
        pushed
    }

    pub(super) fn take_grant(
        &mut self,
        core: &mut Core,
        note: &Note,
        target: Option<RemoteBuffer>,
    ) {
        let granted = Granted {
            send: note.send,
            window: note.window,
            range: note.start..note.start + note.bytes,
        };
        pause_point();
        if let (Some(_), Link::Shm(link)) = (&target, &self.connection.link)
            && !(core.has_time_for(note.bytes) && link.claim(note.key))
        {
            return;
        }
        core.requests.ask(note.send, note.bytes);
        if let Some(target) = target {
            let buffer = core.requests[note.send].buffer.get();
            match &mut self.connection.link {
                Link::Shm(link) => {
                    if link.copy(Direction::ToPeer, buffer, &target, granted.range.clone()) {
                        return self.report_landed(core, &granted);
                    }
                }
                Link::Tcp(_) => {
                    let unsent = granted.range.clone();
                    return self.outbound.streamed.push_back((granted, unsent));
                }
                Link::Rdma(link) => {
                    if let Some(write) =
                        link.prepare(buffer, target, note.key as u32, granted.range.clone())
                    {
                        self.outbound.direct.push_back((granted, write));
                        self.post_writes(core);
                        return;
                    }
                }
            }
        }
        self.outbound.through_ring.push_back(granted);
    }

    fn report_landed(&mut self, core: &mut Core, granted: &Granted) {
        pause_point();
        let head = Head::new(Kind::Fin, Note { window: granted.window, ..Note::default() });
        self.notify(
            core,
            head,
            &[],
            Some(Settles { request: granted.send, bytes: granted.range.len() }),
        );
    }

    /// Moves granted bytes on, and returns whether any did.
    pub(in crate::protocol) fn push_transfers(&mut self, core: &mut Core) -> bool {
        self.post_writes(core) | self.finish_writes(core) | self.stream(core) | self.push_data(core)
    }

    /// A stream keeps its order, so a `Fin` can follow its data at once.
    fn stream(&mut self, core: &mut Core) -> bool {
        let (Link::Tcp(link), Some((granted, unsent))) =
            (&mut self.connection.link, self.outbound.streamed.front_mut())
        else {
            return false;
        };
        let sent = link.write(core.requests[granted.send].buffer.get(), granted.window, unsent);
        if let Some((granted, _)) =
            self.outbound.streamed.pop_front_if(|(_, unsent)| Range::is_empty(unsent))
        {
            self.report_landed(core, &granted);
        }
        sent
    }

    fn post_writes(&mut self, core: &Core) -> bool {
        let Link::Rdma(link) = &mut self.connection.link else {
            return false;
        };
        let before = self.outbound.posted;
        while let Some((granted, write)) = self.outbound.direct.get_mut(self.outbound.posted)
            && link.write(core.requests[granted.send].buffer.get(), write)
        {
            self.outbound.posted += 1;
        }
        self.outbound.posted > before
    }

    /// Writes may overtake one another, so a `Fin` follows the completion of its data.
    fn finish_writes(&mut self, core: &mut Core) -> bool {
        let before = self.outbound.posted;
        while let Link::Rdma(link) = &self.connection.link
            && let Some((granted, _)) =
                self.outbound.direct.pop_front_if(|(_, write)| link.is_complete(write))
        {
            self.outbound.posted -= 1;
            self.report_landed(core, &granted);
        }
        self.outbound.posted < before
    }

    fn push_data(&mut self, core: &mut Core) -> bool {
        // A receiver that keeps pace must not keep us from our own rings.
        let mut allowance = self.connection.rings.theirs().slots / 4;
        let mut pushed = false;
        while let Some(Granted { send, window, range }) = self.outbound.through_ring.front_mut() {
            let len = range.len().min(self.connection.thresholds.fragment(range.end));
            if allowance == 0
                || !self.backlog.is_empty()
                || !self.connection.has_room(slots_for(len))
            {
                break;
            }
            let head = Head::new(Kind::Data, Note { window: *window, ..Note::default() });
            let buffer = core.requests[*send].buffer.get();
            self.connection.push_part(
                &head,
                core.unexpected.congested(),
                buffer,
                range.start..range.start + len,
            );
            self.connection.flush();
            core.counters.packed_bytes += len as u64;
            core.requests.advance(*send, len);
            range.start += len;
            if range.start == range.end {
                self.outbound.through_ring.pop_front();
            }
            (allowance, pushed) = (allowance.saturating_sub(slots_for(len)), true);
        }
        pushed
    }
}
