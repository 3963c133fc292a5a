//! What service threads say to each other: a length, then `bincode`.

use std::io;

use super::Contact;
use crate::link::ConnectInfo;

pub(super) const LONGEST: usize = 4096;

#[derive(Debug, bincode::Encode, bincode::Decode)]
pub(crate) enum Message {
    /// The caller's first, with its rank.
    Hello(usize, Purpose),
    Welcome(ConnectInfo),
    Refusal(String),
    Ready,
    /// The last word on a connection that ends in good order.
    Finished,
    /// To the rank before in the chain: watch this one in my place.
    Leaving(Option<(usize, Contact)>),
    /// Along the chain.
    Died(Death),
    Answer(Vec<u8>),
}

#[derive(Debug, bincode::Encode, bincode::Decode)]
pub(crate) enum Purpose {
    /// Goes on with `Welcome`, then `Ready`. On `shm` a descriptor follows each offer.
    Channel(ConnectInfo),
    /// After a `Ready`, the connection is the tcp link of the channel that is opened next.
    Data,
    /// After a `Ready`, the caller is the rank before in the chain.
    Watch,
    /// Gets an `Answer`.
    Question,
}

#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct Death {
    pub(super) rank: usize,
    pub(super) cause: String,
    pub(super) with_machine: bool,
}

fn format() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<LONGEST>()
}

/// With its length before it.
pub(super) fn encode(message: &Message) -> io::Result<Vec<u8>> {
    let body = bincode::encode_to_vec(message, format()).map_err(io::Error::other)?;
    Ok([&(body.len() as u32).to_le_bytes(), &body[..]].concat())
}

/// A message without its length.
pub(crate) fn decode(body: &[u8]) -> io::Result<Message> {
    Ok(bincode::decode_from_slice(body, format()).map_err(io::Error::other)?.0)
}

pub(super) fn unexpected() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it broke the control protocol")
}
