//! Messages that hold any serde value.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::buffer::Content;
use crate::encoding::{self, LIMIT, past_limit};
use crate::{
    Communicator, Destination, ElementType, Error, ErrorKind, Origin, Result, Status, Tags,
};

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
        let encoded = encoding::encode(value)
            .map_err(|cause| refusal(format!("cannot send a {}: {cause}", type_name::<V>())))?;
        self.send_as(ElementType::VALUE, &encoded, to, tag)
    }

    /// Receives what [`send_value`](Self::send_value) sent. A message that is not a `V` is consumed
    /// and is an error, as is a value that is nested more than 512 levels deep. The null rank has no
    /// value to give, which is an error too.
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
        message.check(Content::VALUE)?;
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
        Ok((encoding::decode(&encoded).map_err(unfit)?, status))
    }
}

fn refusal(reason: String) -> Error {
    Error::new(ErrorKind::Value, reason)
}
