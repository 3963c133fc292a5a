//! The target's side of remote access: it checks each access against its region, and replies in order.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use ringbell_typecache::RawBuffer;

use super::{Action, CREDITS, DONE, NO_REGION, READS, REFUSED, RegionKey, WRITES, credits_for};
use crate::link::ring::{Head, Kind, Params};
use crate::memory::ExposedMemory;
use crate::protocol::Core;
use crate::protocol::channel::Channel;

/// An access whose reply has not been pushed yet.
struct Served {
    action: Action,
    key: RegionKey,
    credits: usize,
    /// The request for its bytes, with the region that they lie in unless the access is refused.
    message: Option<(u32, Option<Arc<ExposedMemory>>)>,
    /// The length that the message must have.
    bytes: usize,
    code: u32,
    /// The old value of an atomic's word.
    old: u64,
}

#[derive(Default)]
pub(in crate::protocol) struct Target {
    /// What has come of the next access's description.
    description: Vec<u8>,
    served: VecDeque<Served>,
    /// The sum of the credits in `served`.
    credits: usize,
    /// The regions that the peer may reach by itself, by id.
    attached: HashMap<u64, Arc<ExposedMemory>>,
    /// The ids of those whose `Withdraw` frame waits for room in the ring.
    withdrawing: Vec<u64>,
}

impl Target {
    pub(super) fn is_idle(&self) -> bool {
        self.served.is_empty() && self.withdrawing.is_empty()
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = u32> {
        self.served.iter().filter_map(|served| Some(served.message.as_ref()?.0))
    }

    /// Whether the peer has the credits for so many more bytes of a description.
    pub(in crate::protocol) fn has_credits(&self, bytes: usize) -> bool {
        self.credits + credits_for(self.description.len() + bytes) <= CREDITS
    }

    /// Keeps the body of a `Layout` or an `Access` frame.
    pub(in crate::protocol) fn extend_description(&mut self, body: &[u8]) {
        self.description.extend_from_slice(body);
    }

    pub(in crate::protocol) fn take_detach(&mut self, id: u64) {
        self.attached.remove(&id);
    }

    /// Drops the references to a withdrawn region. False if only closing the channel can do that.
    pub(super) fn release(&mut self, core: &Core, key: &RegionKey) -> bool {
        if self.withdrawing.contains(&key.id) {
            return false;
        }
        self.attached.remove(&key.id);
        let of_region = self.served.iter_mut().filter(|served| served.key == *key);
        of_region.filter_map(|served| served.message.as_mut()).all(|(message, region)| {
            region.take_if(|_| core.requests[*message].is_done());
            region.is_none()
        })
    }
}

fn decode(description: &[u8]) -> Option<(RegionKey, RawBuffer)> {
    let (key, layout) = description.split_at_checked(RegionKey::BYTES)?;
    Some((RegionKey::from_bytes(key).ok()?, RawBuffer::decode(layout).ok()?))
}

impl Channel {
    /// Starts to serve the access whose description is now complete.
    pub(in crate::protocol) fn take_access(&mut self, core: &mut Core, params: &Params) {
        let (action, tag) = Action::from_params(params).expect("it is valid");
        let description = std::mem::take(&mut self.remote.target.description);
        // Our goodbye will fail the access.
        if self.is_finishing(core) {
            return;
        }
        let (key, buffer) = decode(&description).unwrap_or_else(|| {
            (RegionKey::new(0, 0, 0..0, false), RawBuffer::contiguous(std::ptr::null_mut(), 0))
        });
        let region = core.regions.find(&key).cloned();
        let part = region.as_ref().and_then(|it| it.part(&buffer, action != Action::Read));
        let refusal = if region.is_some() { REFUSED } else { NO_REGION };
        let (mut message, mut old) = (None, None);
        match (action, part) {
            (Action::Read, Some(part)) => message = Some(self.send_message(core, part, READS, tag)),
            // The bytes of a refused write come all the same, and an empty receive drops them.
            (Action::Write, _) => message = Some(self.post_receive(core, part, WRITES, tag)),
            (Action::Atomic(atomic), _) => {
                old = region.as_ref().and_then(|region| region.update(&buffer, atomic))
            }
            (Action::Attach | Action::Read, _) => {}
        }
        let is_accepted = match action {
            Action::Attach => region.is_some(),
            Action::Read | Action::Write => part.is_some(),
            Action::Atomic(_) => old.is_some(),
        };
        let (target, credits) = (&mut self.remote.target, credits_for(description.len()));
        target.credits += credits;
        target.served.push_back(Served {
            action,
            key,
            credits,
            message: message.map(|message| (message, region.filter(|_| is_accepted))),
            bytes: buffer.len(),
            code: if is_accepted { DONE } else { refusal },
            old: old.unwrap_or(0),
        });
        self.remote.is_busy = true;
    }

    /// Tells the peer that a region is withdrawn, and returns whether it was attached to it.
    pub(super) fn withdraw(&mut self, core: &mut Core, key: &RegionKey) -> bool {
        let is_attached = self.remote.target.attached.contains_key(&key.id);
        if is_attached {
            self.remote.target.withdrawing.push(key.id);
            self.remote.is_busy = true;
            self.poll_target(core);
        }
        is_attached
    }

    /// Pushes the frames that are due. They do not queue in the backlog, whose length the peer would
    /// then decide. Returns whether anything happened.
    pub(super) fn poll_target(&mut self, core: &mut Core) -> bool {
        let mut busy = false;
        while self.push_withdraw(core) || self.push_reply(core) {
            busy = true;
        }
        if busy {
            self.connection.flush();
        }
        busy
    }

    fn push_withdraw(&mut self, core: &mut Core) -> bool {
        let Some(&id) = self.remote.target.withdrawing.last() else { return false };
        let head = Head::new(Kind::Withdraw, Params { key: id, ..Params::default() });
        if !self.push_control(core, &head, &[], &None) {
            return false;
        }
        let target = &mut self.remote.target;
        target.withdrawing.pop();
        // Only a device's access would fail the connection. A peer that copies checks afterwards.
        let has_key = target.attached.get(&id).is_some_and(|it| it.remote_key().is_some());
        if !(has_key && self.connection.needs_keys()) {
            target.attached.remove(&id);
        }
        true
    }

    fn push_reply(&mut self, core: &mut Core) -> bool {
        let Some(first) = self.remote.target.served.front() else { return false };
        let (&Served { action, key, mut code, old, .. }, mut attaches) = (first, None);
        if let Some((message, _)) = first.message {
            let entry = &core.requests[message];
            if !entry.is_done() {
                return false;
            }
            if code == DONE && !entry.result().is_ok_and(|status| status.bytes == first.bytes) {
                code = REFUSED;
            }
        } else if action == Action::Attach {
            // It may have been withdrawn while the reply waited.
            attaches = core.regions.find(&key).map(|region| (key.id, region.clone()));
            code = if attaches.is_some() { DONE } else { NO_REGION };
        }
        let head = Head::new(Kind::Reply, Params { key: old, grant: code, ..Params::default() });
        let remote_key = attaches.as_ref().and_then(|(_, region)| region.remote_key());
        let body = remote_key.as_ref().map_or(&[][..], bytemuck::bytes_of);
        if !self.is_finishing(core) && !self.push_control(core, &head, body, &None) {
            return false;
        }
        let target = &mut self.remote.target;
        let Served { credits, message, .. } = target.served.pop_front().expect("it was first");
        message.map(|(message, _)| core.requests.take_id(message));
        target.credits -= credits;
        target.attached.extend(attaches);
        true
    }
}
