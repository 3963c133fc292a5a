//! Collective operations on any serde value. Each moves the lengths first, and then the bytes.
//!
//! A rank that cannot encode its value still takes part, and sends its error in place of the value.
//! Decoding comes last. So the ranks stay in step whichever of them fails.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::vectors::{cut, wrong_parts};
use crate::encoding::{self, LIMIT};
use crate::{Blocks, Communicator, Error, ErrorKind, InPlace, Operation, Result};

/// These collective operations take any value that serde can serialise, as
/// [`send_value`](Self::send_value) does. The values may have different lengths.
///
/// If a rank cannot encode its value, the call fails there and on every rank that would have
/// received the value. If a rank cannot decode a value, the call fails on that rank only. The
/// error has the kind [`Value`](ErrorKind::Value), and the job can go on.
///
/// ```
/// ringbell::testing::run(3, |world| {
///     let path = world.broadcast_value((world.rank() == 0).then(|| String::from("in")), 0)?;
///     let paths = world.allgather_value(&format!("{path}.{}", world.rank()))?;
///     assert_eq!(paths, ["in.0", "in.1", "in.2"]);
///     Ok(())
/// });
/// ```
impl Communicator {
    /// Returns the root's value on every rank. The root passes `Some`, and gets that value back. The
    /// `value` of the other ranks is not used.
    pub fn broadcast_value<V: Serialize + DeserializeOwned>(
        &self,
        value: Option<V>,
        root: usize,
    ) -> Result<V> {
        let own = value.filter(|_| self.rank() == root);
        let mut part = match &own {
            Some(value) => self.pack(value),
            None if self.rank() == root => pack_error(format!(
                "the root, rank {root}, has no value to broadcast: pass `Some` on the root"
            )),
            None => Vec::new(),
        };
        let mut length = [part.len()];
        self.broadcast(&mut length, root)?;
        part.resize(total(&length)?, 0);
        self.broadcast(&mut part, root)?;
        match own {
            Some(value) => encoded(&part).map(|_| value),
            None => unpack(&part, root),
        }
    }

    /// Returns the values of all ranks on the root, in rank order, and `None` on the other ranks.
    pub fn gather_value<V: Serialize + DeserializeOwned>(
        &self,
        value: &V,
        root: usize,
    ) -> Result<Option<Vec<V>>> {
        let (part, is_root) = (self.pack(value), self.rank() == root);
        let mut lengths = vec![0; if is_root { self.size() } else { 0 }];
        self.run(Operation::gather(&[part.len()], &mut lengths, root))?;
        let mut parts = vec![0; total(&lengths)?];
        self.run(Operation::gather(&part, Blocks::counts(&mut parts, &lengths), root))?;
        encoded(&part)?;
        is_root.then(|| unpack_all(&parts, &lengths)).transpose()
    }

    /// Returns the values of all ranks on every rank, in rank order.
    pub fn allgather_value<V: Serialize + DeserializeOwned>(&self, value: &V) -> Result<Vec<V>> {
        let part = self.pack(value);
        let mut lengths = vec![part.len(); self.size()];
        self.run(Operation::allgather(InPlace, &mut lengths))?;
        let mut parts = vec![0; total(&lengths)?];
        self.run(Operation::allgather(&part, Blocks::counts(&mut parts, &lengths)))?;
        unpack_all(&parts, &lengths)
    }

    /// Returns the root's `values[i]` on rank `i`. The `values` of the other ranks are not used, and
    /// may be empty.
    ///
    /// The call fails on all ranks unless the root has one value for each rank, and can encode them
    /// all.
    pub fn scatter_value<V: Serialize + DeserializeOwned>(
        &self,
        values: &[V],
        root: usize,
    ) -> Result<V> {
        let parts = if self.rank() == root { self.pack_each(values) } else { Vec::new() };
        let (lengths, mut length) = (Vec::from_iter(parts.iter().map(Vec::len)), [0]);
        self.run(Operation::scatter(&lengths, &mut length, root))?;
        let mut part = vec![0; total(&length)?];
        self.run(Operation::scatter(Blocks::counts(&parts.concat(), &lengths), &mut part, root))?;
        unpack(&part, root)
    }

    fn pack<V: Serialize>(&self, value: &V) -> Vec<u8> {
        self.try_pack(value).unwrap_or_else(pack_error)
    }

    /// A part for each rank: its value, or else the same error for all.
    fn pack_each<V: Serialize>(&self, values: &[V]) -> Vec<Vec<u8>> {
        let (rank, size) = (self.rank(), self.size());
        let parts = match values.len() {
            given if given == size => values.iter().map(|value| self.try_pack(value)).collect(),
            given => Err(format!("on the root, rank {rank}, {}", wrong_parts(given, size))),
        };
        parts.unwrap_or_else(|reason| vec![pack_error(reason); size])
    }

    fn try_pack<V: Serialize>(&self, value: &V) -> Result<Vec<u8>, String> {
        let mut part = encoding::encode(value).map_err(|cause| {
            format!("rank {} cannot send a {}: {cause}", self.rank(), type_name::<V>())
        })?;
        part.push(VALUE);
        Ok(part)
    }
}

/// The last byte of a part says what comes before it: an encoded value, or the text of an error.
const VALUE: u8 = 0;
const ERROR: u8 = 1;

fn pack_error(reason: String) -> Vec<u8> {
    let mut part = reason.into_bytes();
    part.truncate(LIMIT);
    part.push(ERROR);
    part
}

/// The value's bytes in a part, or the error that was sent instead.
fn encoded(part: &[u8]) -> Result<&[u8]> {
    match part {
        [bytes @ .., VALUE] => Ok(bytes),
        [reason @ .., ERROR] => Err(Error::new(ErrorKind::Value, String::from_utf8_lossy(reason))),
        _ => Err(not_a_value("its data is no encoded value")),
    }
}

fn unpack<V: DeserializeOwned>(part: &[u8], source: usize) -> Result<V> {
    encoding::decode(encoded(part)?).map_err(|cause| {
        let reason = format!("the value from rank {source} is not a {}: {cause}", type_name::<V>());
        Error::new(ErrorKind::Value, reason)
    })
}

fn unpack_all<V: DeserializeOwned>(parts: &[u8], lengths: &[usize]) -> Result<Vec<V>> {
    cut(parts, lengths).enumerate().map(|(source, part)| unpack(part, source)).collect()
}

/// The sum of the parts' lengths. A rank that made another call may have sent any number as one.
fn total(lengths: &[usize]) -> Result<usize> {
    match lengths.iter().all(|&length| length <= LIMIT + 1) {
        true => Ok(lengths.iter().sum()),
        false => Err(not_a_value("it announced a length that no value can have")),
    }
}

fn not_a_value(sign: &str) -> Error {
    let reason = format!(
        "another rank did not send a value in this collective, since {sign}: make the same call on \
         all ranks"
    );
    Error::new(ErrorKind::Mismatch, reason)
}
