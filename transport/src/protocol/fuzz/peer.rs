//! The broken peer: its end of the wire, and the frames that it makes up.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use bytemuck::bytes_of;

use super::buffer::layout;
use super::script::Script;
use crate::base::{LinkChoice, LinkKind, Settings};
use crate::link::model::Nic;
use crate::link::ring::{Kind, Note, Shape};
use crate::link::{Connection, Link, Links, RemoteBuffer, Thresholds, rig};
use crate::memory::{Block, BufferRef, Region, SharedBlock};
use crate::protocol::Worker;
use crate::verbs::Limits;

/// So low that short buffers go every way.
const THRESHOLDS: Thresholds =
    Thresholds { eager: 256, fragments: [64, 128], direct: 256, piece: 64 };
const ROOM: usize = 20 << 10;

pub(super) struct Peer {
    connection: Connection,
    /// On the model.
    nic: Option<Nic>,
    /// On tcp.
    stream: Option<UnixStream>,
    /// Where the victim may copy to and from.
    memory: Block,
    region: Option<Arc<Region>>,
    /// The victim has been told to write elsewhere, which a device would refuse.
    pub(super) misled: bool,
}

impl Peer {
    pub(super) fn connect(script: &mut Script) -> (Worker, Self) {
        let unexpected_limit = [1 << 20, 0][script.below(2)];
        let way = script.below(3);
        let link = LinkChoice::Only(if way == 2 { LinkKind::Tcp } else { LinkKind::Shm });
        let ring_size = Some(16 << 10);
        let settings = Settings { link, unexpected_limit, ring_size, ..Settings::default() };
        let links = [(); 2].map(|()| Arc::new(Links::new(settings.clone(), 2).unwrap()));
        let limits = Limits { depth: 8, max_sge: 2, max_inline: 64, max_message: 1 << 20 };
        let nic = (way == 1).then(|| Nic::new(0, limits));
        let ([mut ours, mut connection], stream) = match &nic {
            None => rig::wires([&links[0], &links[1]]),
            Some(nic) => {
                let locked = [usize::MAX, 64 << 10][script.below(2)];
                let shape = Shape { slots: 32, key: 0x9E37_79B9_7F4A_7C15, origin: u64::MAX - 40 };
                let pins = [&nic.pins(&links[0], locked), &nic.pins(&links[1], usize::MAX)];
                (nic.connect(pins, [shape; 2], THRESHOLDS), None)
            }
        };
        ours.thresholds = THRESHOLDS;
        let mut engine = Worker::new(0, 2, links[0].clone(), None);
        engine.adopt(1, ours, None);
        let memory = links[1].segment.allocate(ROOM).unwrap();
        let region = match &mut connection.link {
            Link::Rdma(link) => {
                let all = layout(memory.mapping.as_ptr(), ROOM, false);
                // SAFETY: the model writes only in `drain`.
                link.expose(unsafe { BufferRef::new(&all) }, 0..ROOM)
            }
            _ => None,
        };
        (engine, Self { connection, nic, stream, memory, region, misled: false })
    }

    /// Lets the victim's writes land, and makes room for more.
    pub(super) fn drain(&mut self) {
        match &self.nic {
            Some(nic) if self.misled => nic.break_down(),
            Some(nic) => (0..8).for_each(|_| nic.tick()),
            None => {}
        }
        if let Link::Tcp(link) = &mut self.connection.link {
            link.fill();
        }
        while self.connection.rings.has_frame() {
            self.connection.rings.release(self.connection.rings.frame());
        }
        self.connection.return_credit(false);
    }

    /// On tcp: a record for a window or the ring, or a part of one.
    pub(super) fn record(&mut self, script: &mut Script) {
        let Some(stream) = &mut self.stream else {
            return;
        };
        let place =
            script.wild_or(
                |script| if script.flag() { script.length() } else { 1 << 31 | script.below(3) },
            );
        let len = script.wild_or(Script::length);
        let sent = if script.flag() { script.length() } else { len.min(ROOM) };
        let _ = stream.write(&[bytes_of(&[place as u32, len as u32]), &vec![0; sent][..]].concat());
    }

    /// The head and the body of a frame. Most fields are likely to make sense, and any may not.
    pub(super) fn frame(&mut self, script: &mut Script) -> [Vec<u8>; 2] {
        let kind = script.wild_or(|script| 1 + script.below(11)) as u8;
        let small = |script: &mut Script| script.wild_or(|script| script.below(3));
        let key = self.region.as_ref().map(|region| region.remote_key().into());
        let note = Note {
            start: script.wild_or(|script| if script.flag() { script.length() } else { 0 }),
            bytes: script.wild_or(Script::length),
            key: key.unwrap_or_else(|| small(script) as u64),
            send: small(script) as u32,
            window: small(script) as u32,
        };
        let describes = [Kind::Rts as u8, Kind::Cts as u8].contains(&kind);
        let body = if describes { self.place(script) } else { Vec::new() };
        let len =
            script.wild_or(|script| if describes { body.len() } else { script.length() % 512 });
        self.misled |= describes && len != body.len();
        let [credit, context, tag] =
            [0, 0, script.below(2)].map(|usual| script.wild_or(|_| usual) as u32);
        let header = [u32::from(len as u16) | u32::from(kind) << 16, credit, context, 0, tag, 0];
        [[bytes_of(&header), bytes_of(&note)].concat(), body]
    }

    fn place(&mut self, script: &mut Script) -> Vec<u8> {
        let (start, handle) = (self.memory.mapping.as_ptr(), self.memory.handle);
        let block = SharedBlock { address: start.addr(), handle };
        let mut place = match script.below(4) {
            0 => return Vec::new(),
            way => {
                let buffer = layout(start, script.length(), script.flag());
                RemoteBuffer::encode(&buffer, (way > 1).then_some(block), &mut [0; 256])
                    .unwrap()
                    .to_vec()
            }
        };
        if script.below(4) == 3 {
            let (at, len) = (script.below(place.len()), script.below(64));
            let noise = script.bytes(len);
            place.splice(at..place.len().min(at + noise.len()), noise.iter().copied());
            self.misled = true;
            // The rings lie before our block. A peer can always spoil its own.
            let offset = bytemuck::pod_read_unaligned::<u64>(&place[8..16]).max(handle[0]);
            place[8..16].copy_from_slice(bytes_of(&offset));
        }
        place
    }
}
