//! Messages that hold any serde value, encoded by bincode.

use std::any::type_name;

use bincode::config::{self, Config};
use bincode::enc::write::Writer;
use bincode::error::{DecodeError, EncodeError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Communicator, Destination, Error, ErrorKind, Origin, Result, Status, Tags};

const LIMIT: usize = 256 << 20;

/// bincode charges an integer's full width against the limit, so only with fixed widths does every
/// value that fits when encoded also fit when decoded.
fn encoding() -> impl Config {
    config::standard().with_fixed_int_encoding().with_limit::<LIMIT>()
}

impl Communicator {
    /// The most bytes that the encoding of a value may take: 256 MiB.
    pub const VALUE_LIMIT: usize = LIMIT;

    /// Sends any value that serde can serialise. It is encoded into a new allocation first, so bulk
    /// data is faster as a slice.
    pub fn send_value<V: Serialize + ?Sized>(
        &self,
        value: &V,
        to: impl Destination,
        tag: i32,
    ) -> Result<()> {
        let mut encoded = Limited(Vec::new());
        bincode::serde::encode_into_writer(value, &mut encoded, encoding()).map_err(|error| {
            let cause = match error {
                EncodeError::UnexpectedEnd => past_limit(),
                other => other.to_string(),
            };
            refusal(format!("cannot send a {}: {cause}", type_name::<V>()))
        })?;
        self.send(&encoded.0, to, tag)
    }

    /// Receives what [`send_value`](Self::send_value) sent. A message that is not a `V` is consumed
    /// and is an error, as far as bincode can tell. The null rank has no value to give, which is an
    /// error too.
    pub fn recv_value<V: DeserializeOwned>(
        &self,
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<(V, Status)> {
        let mut message = self.claim(from, tag)?;
        let Status { source, tag, bytes, .. } = message.status();
        let Some(source) = source else {
            return Err(refusal("the null rank sends no value: receive from a real rank".into()));
        };
        let unfit = |cause: String| {
            let name = type_name::<V>();
            refusal(format!(
                "the message of {bytes} bytes from rank {source} with tag {tag} is not a {name}, \
                 and was discarded: {cause}"
            ))
        };
        if bytes > LIMIT {
            return Err(unfit(past_limit()));
        }
        let mut encoded = vec![0u8; bytes];
        let status = message.recv(&mut encoded)?;
        match bincode::serde::decode_from_slice(&encoded, encoding()) {
            Ok((value, used)) if used == bytes => Ok((value, status)),
            Ok((_, used)) => Err(unfit(format!("one ends after {used} bytes"))),
            Err(DecodeError::UnexpectedEnd { .. } | DecodeError::LimitExceeded) => {
                Err(unfit("it ends too early".into()))
            }
            Err(other) => Err(unfit(other.to_string())),
        }
    }
}

fn past_limit() -> String {
    format!("a value may take {} MiB; send more in parts, or as a slice", LIMIT >> 20)
}

fn refusal(reason: String) -> Error {
    Error::new(ErrorKind::Value, reason)
}

/// bincode applies its limit only when it decodes.
struct Limited(Vec<u8>);

impl Writer for Limited {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        if bytes.len() > LIMIT - self.0.len() {
            return Err(EncodeError::UnexpectedEnd);
        }
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}
