//! Messages and collective operations in which the receiver does not know the lengths.

use std::borrow::Borrow;

use crate::buffer::{Content, refusal, zeroed};
use crate::{Blocks, Communicator, InPlace, Operation, Origin, Plain, Result, Status, Tags};

/// What a rank announces in place of its lengths if it has the wrong number of parts.
const REFUSED: usize = usize::MAX;

impl Communicator {
    /// Receives the first message that matches `from` and `tag`, whatever its length, into a new
    /// `Vec`. Several threads may wait for the same messages, and each message goes to one of them.
    ///
    /// The call consumes the message and fails with [`Type`](crate::ErrorKind::Type) if the message
    /// is not a whole number of items of type `T`. From the null rank, it returns an empty `Vec`.
    pub fn recv_vec<T: Plain>(
        &self,
        from: impl Origin,
        tag: impl Tags,
    ) -> Result<(Vec<T>, Status)> {
        let mut message = self.claim(from, tag)?;
        message.check(Content::of_items::<T>())?;
        let mut items = zeroed(message.status().count::<T>());
        let status = message.recv(&mut items)?;
        Ok((items, status))
    }

    /// Sends `parts[i]` to rank `i`, and returns what each rank sent to this one, in rank order. The
    /// parts may have any lengths. Collective.
    ///
    /// If a rank does not pass one part for each rank, the call fails on all ranks, and the job can
    /// go on. Compared with [`Operation::alltoall`], each end makes one more copy of the items.
    ///
    /// ```
    /// let received = ringbell::testing::run(2, |world| match world.rank() {
    ///     0 => world.alltoall_vec(&[vec![1], vec![2, 3]]),
    ///     _ => world.alltoall_vec(&[vec![], vec![4]]),
    /// });
    /// assert_eq!(received, [[vec![1], vec![]], [vec![2, 3], vec![4]]]);
    /// ```
    pub fn alltoall_vec<T: Plain>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let (parts, size) = (Vec::from_iter(parts.iter().map(AsRef::as_ref)), self.size());
        let sent_counts = Vec::from_iter(parts.iter().map(|part| part.len()));
        let mut counts =
            if parts.len() == size { sent_counts.clone() } else { vec![REFUSED; size] };
        self.run(Operation::alltoall(InPlace, &mut counts))?;
        if let Some(rank) = counts.iter().position(|&count| count == REFUSED) {
            return Err(refusal(match parts.len() == size {
                true => {
                    format!("rank {rank} did not pass one part for each rank to `alltoall_vec`")
                }
                false => wrong_parts(parts.len(), size),
            }));
        }
        let mut received = zeroed(counts.iter().sum());
        self.run(Operation::alltoall(
            Blocks::counts(&parts.concat(), &sent_counts),
            Blocks::counts(&mut received, &counts),
        ))?;
        Ok(cut(&received, &counts).map(<[T]>::to_vec).collect())
    }

    /// Sends each of `messages` to the rank that is paired with it, and returns the messages that
    /// this rank was sent, each with its sender. No rank needs to know who sends to it. Every rank
    /// must make the call, even if it has nothing to send.
    ///
    /// The result is sorted by sender, and the messages of one sender keep their order. The call
    /// costs its messages and one allreduce of a number, so it beats
    /// [`alltoall_vec`](Self::alltoall_vec) where each rank talks to few others.
    ///
    /// If a rank names a rank that does not exist, the call fails on all ranks, and the job can go
    /// on.
    ///
    /// ```
    /// let received = ringbell::testing::run(3, |world| {
    ///     let to_last = (world.rank() == 0).then_some((2, vec![7, 8]));
    ///     world.sparse_exchange(to_last)
    /// });
    /// assert_eq!(received, [vec![], vec![], vec![(0, vec![7, 8])]]);
    /// ```
    pub fn sparse_exchange<T: Plain>(
        &self,
        messages: impl IntoIterator<Item = (impl Borrow<usize>, impl AsRef<[T]>)>,
    ) -> Result<Vec<(usize, Vec<T>)>> {
        let given = Vec::from_iter(messages);
        let messages = Vec::from_iter(given.iter().map(|(to, data)| (*to.borrow(), data.as_ref())));
        let received = self.inner().sparse_exchange(&messages);
        // A bad destination has failed the exchange on all ranks. This rank's error says which it was.
        messages.iter().try_for_each(|&(to, _)| self.job_rank(to).map(drop))?;
        Ok(received?)
    }
}

pub(super) fn wrong_parts(given: usize, size: usize) -> String {
    format!("the call needs {size} parts, but was given {given}: pass one for each rank")
}

/// The consecutive blocks of `items` that have the lengths `counts`.
pub(super) fn cut<'a, T>(mut items: &'a [T], counts: &[usize]) -> impl Iterator<Item = &'a [T]> {
    counts.iter().map(move |&count| items.split_off(..count).expect("the counts add up"))
}
