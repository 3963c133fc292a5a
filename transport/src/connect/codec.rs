//! The messages on a control connection. Each is sent as its length, then `bincode`.

use std::io;

use bincode::{Decode, Encode};

use crate::link::ConnectInfo;

pub(super) const LONGEST: usize = 4096;

#[derive(Debug, Encode, Decode)]
pub(super) enum Message {
    /// The first message after the handshake, from the side that connects: its id, and last the id of
    /// a session that may be resumed.
    Hello(usize, Purpose, Option<u64>),
    Accept(ConnectInfo),
    Reject(String),
    Ready,
    /// The last message of an endpoint that has finished without an error.
    Finished,
}

#[derive(Debug, Encode, Decode)]
pub(crate) enum Purpose {
    /// Opens a link, and goes on with `Accept`, then `Ready`. If the link needs the shared
    /// segments, a descriptor follows each side's connect info.
    Link(ConnectInfo),
    /// After a `Ready`, this socket carries the data of the link that is opened next.
    Data,
    /// For the [`Extension`](super::Extension), with a number that only it understands.
    Extension(u8),
    /// After a `Ready`, this stream replaces that of the session with this id.
    Resume(u64),
}

fn format() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<LONGEST>()
}

pub(crate) fn encode(message: &impl Encode) -> io::Result<Vec<u8>> {
    bincode::encode_to_vec(message, format()).map_err(io::Error::other)
}

pub(crate) fn decode<T: Decode<()>>(body: &[u8]) -> io::Result<T> {
    Ok(bincode::decode_from_slice(body, format()).map_err(io::Error::other)?.0)
}

pub(crate) fn unexpected() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it broke the control protocol")
}
