//! The broken peer: its end of the connection, and the frames that it makes up.

use std::io::Write;
use std::os::unix::net::UnixStream;

use bytemuck::bytes_of;

use super::buffer::layout;
use super::script::Script;
use crate::base::Settings;
use crate::link::model::Fabric;
use crate::link::ring::{Kind, Params};
use crate::link::{Connection, RemoteBuffer, Thresholds, rig};
use crate::memory::{Block, Region, SharedBlock};
use crate::protocol::remote::{READS, WRITES};
use crate::protocol::{Engine, RegionKey};
use crate::verbs::Limits;

/// So low that short buffers go every way.
const THRESHOLDS: Thresholds =
    Thresholds { eager: 256, fragments: [64, 128], zero_copy: 256, piece: 64 };
const ROOM: usize = 20 << 10;

pub(super) struct Peer {
    connection: Connection,
    /// On the model.
    nic: Option<Fabric>,
    /// If the link is a stream.
    stream: Option<UnixStream>,
    /// Of `memory`, and dropped before it.
    region: Option<Region>,
    identity: u32,
    /// Where the subject may copy to and from.
    memory: Block,
    /// The subject has been told to write elsewhere, which a device would refuse.
    pub(super) misled: bool,
}

impl Peer {
    pub(super) fn connect(script: &mut Script) -> (Engine, Self) {
        let unexpected_limit = [1 << 20, 0][script.below(2)];
        let way = script.below(3);
        let ring_size = Some(if way == 1 { 2 << 10 } else { 16 << 10 });
        let settings = Settings { unexpected_limit, ring_size, ..Settings::default() };
        let limits = Limits { depth: 8, max_sge: 2, max_inline: 64, ..Limits::MOST };
        let nic = (way == 1).then(|| Fabric::new(0, limits, false));
        let links =
            [[usize::MAX, 64 << 10][script.below(2)], usize::MAX].map(|locked| match &nic {
                None => rig::links(settings.clone(), way == 2, 1),
                Some(fabric) => rig::rdma_links(settings.clone(), fabric.rails(&[0]), locked, 1),
            });
        let ([mut ours, connection], stream) =
            rig::connections([&links[0], &links[1]], u64::MAX - 40);
        ours.thresholds = THRESHOLDS;
        let mut engine = Engine::for_tests(0, 2, links[0].clone());
        engine.on_opened(1, ours, None);
        let memory = links[1].segment.allocate(ROOM).unwrap();
        let region = nic.as_ref().map(|_| rig::expose(&links[1], memory.mapping.span()));
        let identity = links[1].identity;
        (engine, Self { connection, nic, stream, region, identity, memory, misled: false })
    }

    /// Lets the subject's writes land, and makes room for more.
    pub(super) fn drain(&mut self) {
        match &self.nic {
            Some(nic) if self.misled => nic.cut(None),
            Some(nic) => (0..8).for_each(|_| nic.tick()),
            None => {}
        }
        self.connection.fill();
        while self.connection.rings.has_frame() {
            self.connection.rings.release(self.connection.rings.frame());
        }
        self.connection.return_credit(false);
    }

    /// On a stream: a record for a grant or the ring, or a part of one.
    pub(super) fn record(&mut self, script: &mut Script) {
        let Some(stream) = &mut self.stream else {
            return;
        };
        let target =
            script.wild_or(
                |script| if script.flag() { script.length() } else { 1 << 31 | script.below(3) },
            );
        let len = script.wild_or(Script::length);
        let sent = if script.flag() { script.length() } else { len.min(ROOM) };
        let _ =
            stream.write(&[bytes_of(&[target as u32, len as u32]), &vec![0; sent][..]].concat());
    }

    pub(super) fn key(&self) -> RegionKey {
        RegionKey::new(self.identity, 1, self.memory.mapping.span(), true)
    }

    /// The head and the body of a frame. Most fields are likely to make sense, and any may not.
    pub(super) fn frame(&mut self, script: &mut Script, keys: &[RegionKey; 2]) -> [Vec<u8>; 2] {
        let kind = script.wild_or(|script| 1 + script.below(17)) as u8;
        let small = |script: &mut Script| script.wild_or(|script| script.below(3));
        let mut params = Params {
            start: script.wild_or(|script| if script.flag() { script.length() } else { 0 }),
            bytes: script.wild_or(Script::length),
            key: small(script) as u64,
            send: small(script) as u32,
            grant: small(script) as u32,
        };
        let is = |kinds: &[Kind]| kinds.iter().any(|&it| it as u8 == kind);
        let body = if is(&[Kind::Rts, Kind::Cts]) {
            Some(self.description(script))
        } else if is(&[Kind::Access]) {
            params.grant = script.wild_or(|script| script.below(5)) as u32;
            Some(access(keys[script.below(2)], script))
        } else if is(&[Kind::Reply]) {
            let region = self.region.as_ref().filter(|_| script.flag());
            Some(region.map_or(Vec::new(), |region| bytes_of(&region.remote_key()).to_vec()))
        } else {
            None
        };
        let given = body.as_ref().map(Vec::len);
        let len = script.wild_or(|script| given.unwrap_or_else(|| script.length() % 512));
        self.misled |= given.is_some_and(|given| given != len);
        let [credit, tag] = [0, script.below(2)].map(|usual| script.wild_or(|_| usual) as u32);
        let context = script.wild_or(|script| [0, 0, READS, WRITES][script.below(4)] as usize);
        let (first, context) = (u32::from(len as u16) | u32::from(kind) << 16, context as u64);
        let header = [first, credit, context as u32, (context >> 32) as u32, tag, 0];
        [[bytes_of(&header), bytes_of(&params)].concat(), body.unwrap_or_default()]
    }

    fn description(&mut self, script: &mut Script) -> Vec<u8> {
        let (start, handle) = (self.memory.mapping.as_ptr(), self.memory.handle);
        let block = SharedBlock { address: start.addr(), handle };
        let mut description = match script.below(4) {
            0 => return Vec::new(),
            way => {
                let (buffer, mut space) = (layout(start, script.length(), script.flag()), [0; 256]);
                let block = (way > 1).then_some(block);
                let description = RemoteBuffer::encode(&buffer, block, &mut space).unwrap();
                if let Some(region) = self.region.as_ref().filter(|_| way > 1) {
                    RemoteBuffer::set_key(description, region.remote_key());
                }
                description.to_vec()
            }
        };
        if script.below(4) == 3 {
            let (at, len) = (script.below(description.len()), script.below(64));
            let noise = script.bytes(len);
            description.splice(at..description.len().min(at + noise.len()), noise.iter().copied());
            self.misled = true;
            // The rings lie before our block. A peer can always spoil its own.
            let offset = bytemuck::pod_read_unaligned::<u64>(&description[8..16]).max(handle[0]);
            description[8..16].copy_from_slice(bytes_of(&offset));
        }
        description
    }
}

/// The body of an `Access` frame, for a buffer in one of the subject's regions or just beside it.
fn access(key: RegionKey, script: &mut Script) -> Vec<u8> {
    let start = key.address() + [0, script.length()][script.below(2)] - script.below(8) / 7;
    let mut space = [0; 64];
    let len = layout(start as *mut u8, script.length(), script.flag()).encode(&mut space).unwrap();
    let mut body = [&key.to_bytes(), &space[..len]].concat();
    if script.below(4) == 3 {
        let (at, len) = (script.below(body.len()), script.below(16));
        body.iter_mut().skip(at).zip(script.bytes(len)).for_each(|(byte, noise)| *byte = *noise);
    }
    body
}
