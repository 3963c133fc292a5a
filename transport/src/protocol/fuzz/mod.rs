//! A real engine with requests of its own, and a peer that sends any frames with valid doorbells.
//!
//! Each frame must be taken, or fail the channel. Whichever, nothing outside a buffer is written,
//! nothing is used after its request is done, and once the peer is gone every request is.

mod buffer;
mod peer;
mod script;

use std::ptr::NonNull;
use std::sync::Arc;

use ringbell_typecache::RawBuffer;

use super::{Action, Engine, RegionKey, RemoteAccess, Request};
use crate::base::{Envelope, Mode, Pattern};
use crate::connect::{AddressBook, Alone, CloseReason};
use crate::link::Links;
use crate::link::rig::{buffer_ref, consumer_ref, exposed_memory};
use crate::memory::Consumer;
use crate::verbs::Atomic;
use buffer::{Guarded, Reduction};
use peer::Peer;
use script::Script;

const STEPS: usize = 200;

impl Engine {
    /// An engine with no control plane, which has to be given its connections.
    pub(super) fn for_tests(own_id: usize, members: usize, links: Arc<Links>) -> Self {
        Self::new(links, Arc::new(AddressBook::new(own_id, members, Alone)), None, None)
    }
}

struct Started {
    request: Request,
    buffer: Guarded,
    sends: bool,
    _reduction: Option<Box<Reduction>>,
}

struct Subject {
    /// Dropped before the buffers.
    engine: Engine,
    started: Vec<Started>,
    /// Of receives that are done. Those of sends are freed, for a sanitizer to watch over.
    returned: Vec<Guarded>,
    /// Of a read-only region, and of a writable one.
    keys: [RegionKey; 2],
    regions: [Guarded; 2],
    /// The writable one has been taken back, and made blank.
    is_taken_back: bool,
}

/// Returns how many frames were taken, and whether one failed the channel.
pub fn frames(bytes: &[u8]) -> (usize, bool) {
    let script = &mut Script(bytes);
    let (engine, mut peer) = Peer::connect(script);
    let mut subject = Subject::new(engine);
    let mut taken = 0;
    for _ in 0..STEPS {
        if script.0.is_empty() || subject.engine.peers.channel(1).is_none() {
            break;
        }
        match script.below(20) {
            0..=1 => subject.start(script, true),
            2..=3 => subject.start(script, false),
            4 => subject.finish_or_cancel(script),
            5..=6 => peer.drain(),
            7 => peer.record(script),
            8..=9 => subject.access(script, peer.key()),
            10 if script.below(4) == 3 => subject.take_back(script.flag()),
            _ => {
                let frame = peer.frame(script, &subject.keys);
                taken += usize::from(subject.take(&frame, script.below(8) == 7));
            }
        }
        subject.engine.poll(1);
        subject.collect();
    }
    let death = subject.engine.peers.death(1).map(ToString::to_string).unwrap_or_default();
    assert!(peer.misled || !death.contains("bad layout"), "a sound buffer was refused: {death}");
    subject.engine.on_closed(1, CloseReason::Failed("the script has ended".into()));
    // A wildcard outlives a peer that has said goodbye.
    subject.engine.fail_wildcards();
    subject.collect();
    assert!(subject.started.is_empty(), "a request hangs");
    assert!(!subject.engine.requests().any_pending(), "the message of an access hangs");
    subject.take_back(false);
    assert!(subject.is_taken_back, "a peer that is gone keeps a region");
    subject.regions.iter().for_each(Guarded::assert_blank);
    subject.returned.iter().for_each(Guarded::assert_blank);
    (taken, death.contains("it sent"))
}

fn pattern(script: &mut Script) -> Pattern {
    let tag = [None, Some(0), Some(1)][script.below(3)];
    Pattern { context: 0, rank: [Some(1), None][script.below(2)], tag }
}

impl Subject {
    fn new(mut engine: Engine) -> Self {
        let regions = [512, 8192].map(|len| Guarded::new(len, false));
        let keys = [0, 1].map(|index| {
            let (raw, links) = (&regions[index].raw, &engine.core.links);
            let memory = exposed_memory(links, raw.span(0..raw.len()), index == 1);
            engine.expose(index as u64 + 1, memory).expect("it is open")
        });
        let (started, returned, is_taken_back) = Default::default();
        Self { engine, started, returned, keys, regions, is_taken_back }
    }

    fn access(&mut self, script: &mut Script, key: RegionKey) {
        let add = Action::Atomic(Atomic::FetchAdd(1));
        let action = [Action::Read, Action::Write, add][script.below(3)];
        let buffer = Guarded::new(if action == add { 8 } else { script.length() }, script.flag());
        let remote = RawBuffer::contiguous(key.address() as *mut u8, buffer.raw.len());
        let access = RemoteAccess { action, key, remote, notification: None };
        if let Ok(request) = self.engine.start_access(1, buffer_ref(&buffer.raw), access) {
            let sends = action == Action::Write;
            self.started.push(Started { request, buffer, sends, _reduction: None });
        }
    }

    fn take_back(&mut self, at_once: bool) {
        let key = &self.keys[1];
        self.engine.withdraw(key);
        if at_once {
            self.engine.stop_waiting_for_peers(key);
            assert!(self.engine.is_out_of_reach(key));
        }
        if !self.is_taken_back && self.engine.is_out_of_reach(key) {
            self.regions[1].wipe();
            self.is_taken_back = true;
        }
    }

    fn start(&mut self, script: &mut Script, sends: bool) {
        let (buffer, engine) = (Guarded::new(script.length(), script.flag()), &mut self.engine);
        let (from, way, mut _reduction) = (pattern(script), script.below(4), None);
        let request = match way {
            _ if sends => {
                let mode = if way < 2 { Mode::Synchronous } else { Mode::Standard };
                engine.send(buffer_ref(&buffer.raw), Envelope::untyped(0, 1, 0), mode)
            }
            2 => match engine.probe(from, true) {
                Ok(Some(message)) => Ok(engine.receive_claimed(buffer_ref(&buffer.raw), message)),
                _ => return,
            },
            3 => {
                let capacity = buffer.raw.len();
                let reduction = _reduction.insert(Box::new(Reduction { capacity, next: 0 }));
                let consumer: NonNull<dyn Consumer> = NonNull::from(&mut **reduction);
                let capacity = buffer::layout(std::ptr::null_mut(), capacity, false);
                engine.receive(consumer_ref(&consumer, &capacity), from)
            }
            _ => engine.receive(buffer_ref(&buffer.raw), from),
        };
        if let Ok(request) = request {
            self.started.push(Started { request, buffer, sends, _reduction });
        }
    }

    fn finish_or_cancel(&mut self, script: &mut Script) {
        match (script.below(8), self.started.last()) {
            (7, _) => _ = self.engine.begin_to_finish(),
            (_, _) if self.engine.closed.is_some() => _ = self.engine.has_flushed(drop),
            (_, Some(last)) => _ = self.engine.cancel(&last.request),
            _ => {}
        }
    }

    /// Returns whether the channel has survived.
    fn take(&mut self, [head, body]: &[Vec<u8>; 2], by_fast_path: bool) -> bool {
        self.engine.peers.activate(1).expect("it is open").connection.rings.forge(head, body);
        if by_fast_path {
            let mut buffer = Guarded::new(64, false);
            let from = Pattern { context: 0, rank: Some(1), tag: None };
            let status = self.engine.try_fast_receive(buffer_ref(&buffer.raw), from, 1);
            assert!(status.is_none_or(|status| status.tag >= 0));
            buffer.wipe();
        }
        self.engine.poll(1);
        let mut channel = self.engine.peers.channel(1);
        assert!(
            channel.as_mut().is_none_or(|channel| !channel.connection.rings.has_frame()),
            "it is stuck"
        );
        channel.is_some()
    }

    fn collect(&mut self) {
        let engine = &mut self.engine;
        let done: Vec<_> = self.started.extract_if(.., |one| engine.test(&one.request)).collect();
        for Started { request, mut buffer, sends, .. } in done {
            let status = engine.requests_mut().take(request);
            assert!(!status.is_ok_and(|status| status.bytes > buffer.raw.len() || status.tag < 0));
            if sends {
                buffer.assert_blank();
            } else {
                buffer.wipe();
                self.returned.push(buffer);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn random_frames_are_taken_or_fail_the_channel() {
        let (mut rng, mut taken, mut failed) = (fastrand::Rng::with_seed(0), 0, 0);
        for _ in 0..3000 {
            let mut bytes = [0; 400];
            rng.fill(&mut bytes);
            let outcome = super::frames(&bytes);
            (taken, failed) = (taken + outcome.0, failed + usize::from(outcome.1));
        }
        assert!(taken > 1000 && failed > 1000, "{taken} taken, {failed} channels failed");
    }
}
