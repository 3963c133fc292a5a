//! Users' values as MessagePack, which describes itself, as serde's tagged, untagged and flattened
//! types need.
//!
//! `rmp-serde` does the encoding. Like other formats of its kind it writes `Some(x)` as `x`, so
//! `Some(None)` and `Some(())` would arrive as `None`. It also puts no bound on the depth of enums.
//! The two adapters in this folder mend both.

mod de;
mod ser;

use std::io::{self, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most bytes of an encoded value.
pub(crate) const LIMIT: usize = 256 << 20;

/// A `Some` whose content is written as nil becomes a map with this one key.
const SOME: &str = "$ringbell::Some";

pub(crate) fn past_limit() -> String {
    format!(
        "the encoded value is larger than the limit of {} MiB: send it in parts, or as a slice",
        LIMIT >> 20
    )
}

pub(crate) fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>, String> {
    let mut encoded = Limited(Vec::new());
    match rmp_serde::encode::write_named(&mut encoded, &ser::Adapted(value)) {
        Ok(()) => Ok(encoded.0),
        Err(rmp_serde::encode::Error::InvalidValueWrite(_)) => Err(past_limit()),
        Err(other) => Err(other.to_string()),
    }
}

pub(crate) fn decode<V: DeserializeOwned>(encoded: &[u8]) -> Result<V, String> {
    use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
    let input = de::Input::new(encoded);
    match V::deserialize(input.adapt(&mut rmp_serde::Deserializer::new(&input))) {
        Ok(value) if input.rest().is_empty() => Ok(value),
        Ok(_) => Err(format!(
            "the value ends after {} bytes, before the message does",
            encoded.len() - input.rest().len()
        )),
        Err(InvalidDataRead(_) | InvalidMarkerRead(_)) => {
            Err("the message ends before the value does".into())
        }
        Err(other) => Err(other.to_string()),
    }
}

struct Limited(Vec<u8>);

impl Write for Limited {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > LIMIT - self.0.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
