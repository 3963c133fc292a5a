//! Wires with no control plane, for tests and the fuzzer.

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::{Attachment, Connection, Links, Neighbour};

/// For each end of a wire on `shm` or `tcp`. On `shm` neither knows the other's process, so they
/// copy only between blocks that they map. On `tcp`, the stream is a copy of the second end's.
pub(crate) fn attachments(links: [&Links; 2], gone: bool) -> ([Attachment; 2], Option<UnixStream>) {
    if links[0].sockets().is_none() {
        let neighbour = |other: &Links| {
            let segment = other.segment.file().try_clone_to_owned().unwrap();
            Attachment::Neighbour(Neighbour { process: 0, segment, gone: Arc::new(gone.into()) })
        };
        return ([links[1], links[0]].map(neighbour), None);
    }
    let ends: [_; 2] = UnixStream::pair().unwrap().into();
    let copy = ends[1].try_clone().unwrap();
    let socket = |end: UnixStream| {
        end.set_nonblocking(true).unwrap();
        Attachment::Socket(1, end.into())
    };
    (ends.map(socket), Some(copy))
}

/// Each end takes itself for rank 0 and the other for rank 1.
pub(crate) fn wires(links: [&Links; 2]) -> ([Connection; 2], Option<UnixStream>) {
    let [(first, to_second), (second, to_first)] = links.map(|links| links.half(1).unwrap());
    let ([near, far], stream) = attachments(links, false);
    let wires =
        [links[0].connect(first, &to_first, near), links[1].connect(second, &to_second, far)];
    (wires.map(Result::unwrap), stream)
}
