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

    /// Sends any value that serde can serialise. The value is first encoded into a new allocation,
    /// so send bulk data as a slice, which is faster.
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

    /// Receives a value that was sent with [`send_value`](Self::send_value).
    ///
    /// The call consumes the message and fails if the message is not a `V`, or is nested more than
    /// 512 levels deep. A receive from the null rank also fails, because there is no value to
    /// return.
    pub fn recv_value<V: DeserializeOwned>(
        &self,
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<(V, Status)> {
        let mut message = self.claim(from, tag)?;
        let Status { source, tag, bytes, .. } = message.status();
        let Some(source) = source else {
            return Err(refusal(
                "a value cannot be received from the null rank, `None`: name a rank".into(),
            ));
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
