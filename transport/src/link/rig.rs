//! Connections with no control plane, for tests and the fuzzer.
#![allow(unsafe_code)]

use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::ptr::NonNull;
use std::sync::Arc;

use ringbell_typecache::RawBuffer;

use super::rdma::Rails;
use super::{Attachment, Connection, LinkKind, LinkPlan, Links, PeerProcess, Rail};
use crate::base::Settings;
use crate::memory::{BufferRef, Consumer, ExposedMemory, Region};
use crate::verbs::Access;

/// For an endpoint with this many peers, all on `tcp` if `is_stream`, and else on `shm`.
pub(crate) fn links(settings: Settings, is_stream: bool, peers: usize) -> Arc<Links> {
    let kinds = [if is_stream { LinkKind::Tcp } else { LinkKind::Shm }; 2];
    let peers = LinkKind::ALL.map(|kind| if kind == kinds[0] { peers } else { 0 });
    Arc::new(
        Links::new(settings, LinkPlan { machine: 0, kinds, peers, rails: Vec::new() }).unwrap(),
    )
}

/// For an endpoint with this many peers, all over these rails of the model.
pub(crate) fn rdma_links(
    settings: Settings,
    rails: Vec<Rail>,
    locked_memory: usize,
    peers: usize,
) -> Arc<Links> {
    let kinds = [LinkKind::Verbs; 2];
    let plan = LinkPlan { machine: 0, kinds, peers: [0, peers, 0], rails: Vec::new() };
    // What the monitor sees depends on the allocator, and a seed must decide all that happens.
    let settings = Settings { registration_cache: false, ..settings };
    let links = Links::new(settings, plan).unwrap();
    let spans = links.pinned.clone();
    links.rails.get_or_init(|| Rails::new(rails, &links.settings, spans, locked_memory, peers));
    Arc::new(links)
}

/// The attachment for each end. On `shm` neither knows the other's process, so they copy only
/// between mapped blocks. On `tcp`, the stream is a duplicate of the second end's socket.
pub(crate) fn attachments(links: [&Links; 2], gone: bool) -> ([Attachment; 2], Option<UnixStream>) {
    if links[0].needs(0).segment {
        let process = |other: &Links| {
            let segment = other.segment.file().try_clone_to_owned().unwrap();
            let process = Some(PeerProcess { process: 0, segment, gone: Arc::new(gone.into()) });
            Attachment { process, socket: None }
        };
        return ([links[1], links[0]].map(process), None);
    }
    if !links[0].needs(0).socket {
        return Default::default();
    }
    let ends: [_; 2] = UnixStream::pair().unwrap().into();
    let copy = ends[1].try_clone().unwrap();
    let socket = |end: UnixStream| {
        end.set_nonblocking(true).unwrap();
        Attachment { process: None, socket: Some(end.into()) }
    };
    (ends.map(socket), Some(copy))
}

/// Both ends of a connection. Each knows the other as peer 1. `origin` is the position of the first
/// frames.
pub(crate) fn connections(
    links: [&Links; 2],
    origin: u64,
) -> ([Connection; 2], Option<UnixStream>) {
    let (mut first, mut to_second) = links[0].local_side(1, 0, None).unwrap();
    let (mut second, mut to_first) = links[1].local_side(1, 0, Some(&to_second)).unwrap();
    for shape in [&mut first.shape, &mut to_second.shape, &mut second.shape, &mut to_first.shape] {
        shape.origin = origin;
    }
    let ([near, far], stream) = attachments(links, false);
    let ends =
        [links[0].connect(first, &to_first, near), links[1].connect(second, &to_second, far)];
    (ends.map(Result::unwrap), stream)
}

pub(crate) fn buffer_ref(buffer: &RawBuffer) -> BufferRef<'_> {
    // SAFETY: the tests keep their buffers until the requests are done, or the engine is dropped.
    unsafe { BufferRef::new(buffer) }
}

pub(crate) fn consumer_ref<'a>(
    consumer: &'a NonNull<dyn Consumer>,
    capacity: &'a RawBuffer,
) -> BufferRef<'a> {
    // SAFETY: the fuzzer keeps its consumers, and leaves them alone, until the requests are done.
    unsafe { BufferRef::consumer(consumer, capacity) }
}

pub(crate) fn expose(links: &Links, span: Range<usize>) -> Region {
    // SAFETY: the tests drop the region before its memory.
    unsafe { links.registration_cache().unwrap().expose(span, Access::Window) }.unwrap()
}

pub(crate) fn exposed_memory(
    links: &Links,
    span: Range<usize>,
    is_writable: bool,
) -> ExposedMemory {
    // SAFETY: the tests keep the memory until it is out of reach, and have one thread.
    unsafe { ExposedMemory::new(span, is_writable, links.registration_cache()) }
}
