//! The last collectives of each communicator, against which a rank checks what its peers did.
//!
//! Every call has a sequence number, which is the tag of its messages, and a [`Digest`], which is
//! their signature. A call finds a difference in the messages that it receives. Where the
//! difference keeps a message from being received, the history finds it: when a call has stalled or
//! failed, and when the rank finishes.

use crate::{
    Error, Group, context,
    digest::{Digest, RankCall, disagreement},
    lock,
    shared_segment::CallLog,
};
use ringbell_transport::{self as transport, COLLECTIVE_CONTEXT, Contexts, Envelope, Worker};
use std::collections::{BTreeMap, HashSet};
use std::sync::{
    Arc, Mutex, Weak,
    atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// Sequence numbers wrap here. Persistent calls, which may start in any order and at any time, have
/// this added to their tags.
pub(crate) const SEQUENCES: u32 = 1 << 30;
/// The calls that a history remembers.
pub(crate) const KEPT_CALLS: usize = 64;
/// The freed communicators whose histories are kept, at least.
const KEPT_HISTORIES: usize = 32;

/// A call's sequence number and digest, in one word.
#[derive(Clone, Copy)]
pub(crate) struct Record(pub u64);

impl Record {
    #[inline]
    pub fn new(sequence: u32, digest: Digest) -> Record {
        Record(u64::from(sequence) << 32 | u64::from(digest.0))
    }

    #[inline]
    pub fn sequence(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub fn digest(self) -> Digest {
        Digest(self.0 as u32)
    }

    #[inline]
    pub fn slot(self) -> usize {
        self.sequence() as usize % KEPT_CALLS
    }
}

/// Only the thread that is in a collective of the communicator writes it.
pub(crate) struct History {
    pub group: Group,
    pub rank: usize,
    pub context: u64,
    /// The sequence number of the last call.
    sequence: AtomicU32,
    calls: [(AtomicU64, AtomicU32); KEPT_CALLS],
    /// The calls that this rank refused. The program got an error, so their messages need no
    /// report.
    pub refused: Mutex<HashSet<u32>>,
    /// Where the ranks of a shared segment see each other's calls.
    pub log: Mutex<Weak<CallLog>>,
    /// A disagreement that showed when the communicator was freed.
    pub found: Mutex<Option<Error>>,
    /// How many failures of members are acknowledged, and how many agreements have begun.
    pub acknowledged: AtomicUsize,
    pub agreements: AtomicU32,
}

impl History {
    pub fn new(group: Group, rank: usize, context: u64) -> Arc<History> {
        let (sequence, refused, log, found, acknowledged, agreements) = Default::default();
        let calls = std::array::from_fn(|_| Default::default());
        Arc::new(History {
            group,
            rank,
            context,
            sequence,
            calls,
            refused,
            log,
            found,
            acknowledged,
            agreements,
        })
    }

    /// The members among these job ranks, by their ranks here.
    pub fn members_among(&self, job_ranks: &[usize]) -> impl Iterator<Item = usize> {
        job_ranks.iter().filter_map(|&rank| self.group.rank_of(rank))
    }

    #[inline]
    pub fn sequence(&self) -> u32 {
        self.sequence.load(Relaxed)
    }

    /// What the next call would be recorded as.
    #[inline]
    pub fn next(&self, digest: Digest) -> Record {
        Record::new((self.sequence() + 1) % SEQUENCES, digest)
    }

    #[inline]
    pub fn record(&self, digest: Digest, root: usize) -> Record {
        let record = self.next(digest);
        let (call, its_root) = &self.calls[record.slot()];
        call.store(record.0, Relaxed);
        its_root.store(root as u32, Relaxed);
        self.sequence.store(record.sequence(), Relaxed);
        record
    }

    /// Records that every rank has refused the call with this tag. The ranks may have recorded
    /// different calls, which must not be reported again during a later call or at the finish.
    #[cold]
    pub fn record_refusal_by_all(&self, tag: i32) {
        let refused = Record::new(tag as u32 % SEQUENCES, Digest::REFUSED);
        if self.call(refused.sequence()).is_some() {
            self.calls[refused.slot()].0.store(refused.0, Relaxed);
            self.log().inspect(|log| log.record(refused));
        }
    }

    /// The digest and root of a call, unless it is too old or yet to come.
    fn call(&self, sequence: u32) -> Option<(Digest, Option<usize>)> {
        let (call, root) = &self.calls[sequence as usize % KEPT_CALLS];
        let (record, root) = (Record(call.load(Relaxed)), root.load(Relaxed));
        let root = record.digest().operation().has_root().then_some(root as usize);
        (record.sequence() == sequence && record.digest() != Digest::NONE)
            .then_some((record.digest(), root))
    }

    fn is_to_come(&self, sequence: u32) -> bool {
        sequence.wrapping_sub(self.sequence() + 1) % SEQUENCES < SEQUENCES / 2
    }

    /// The error for a call in which `peer` differs. `mine` is this rank's digest, if the caller
    /// has it.
    #[cold]
    pub fn disagreement(
        &self,
        sequence: u32,
        mine: Option<Digest>,
        peer: usize,
        theirs: Digest,
    ) -> Error {
        let known = self.call(sequence % SEQUENCES);
        let digest =
            mine.or(known.map(|call| call.0)).or(self.is_to_come(sequence).then_some(Digest::END));
        let [mine, theirs] = [(self.rank, digest), (peer, Some(theirs))]
            .map(|(rank, digest)| RankCall { rank, digest });
        disagreement(mine, known.and_then(|call| call.1), theirs, self.group.size())
    }

    fn disagreement_with(&self, message: Envelope) -> Error {
        let peer = self.group.rank_of(message.rank).unwrap_or(message.rank);
        self.disagreement(message.tag as u32, None, peer, Digest(message.signature))
    }

    /// This rank's digest of the call that a message belongs to, if it is known to differ.
    fn differing(&self, message: &Envelope) -> Option<Digest> {
        let (mine, _) = self.call(message.tag as u32 % SEQUENCES)?;
        // In a context that is borrowed to make a communicator, a tag is no sequence number.
        (message.context == self.context
            && self.context & COLLECTIVE_CONTEXT != 0
            && !Digest(message.signature).belongs_to(mine))
        .then_some(mine)
    }

    /// Looks for a disagreement that explains why a call has stalled or failed.
    #[cold]
    pub fn find_disagreement(&self, worker: &Worker, ignored: Option<Digest>) -> Option<Error> {
        let is_unreported = |message: &Envelope| {
            self.differing(message).is_some_and(|mine| mine != Digest::REFUSED)
        };
        let unmatched = worker.unmatched_collectives().find(is_unreported);
        let message = unmatched
            .or_else(|| worker.blocked_peers().find(|call| self.differing(call).is_some()));
        message
            .map(|message| self.disagreement_with(message))
            .or_else(|| Some(self.log()?.compare(self, |_, theirs| Some(theirs) != ignored)?.1))
    }

    /// Fails the call with this tag, and all later ones, on every rank. Returns the error, or the
    /// disagreement behind it.
    #[cold]
    pub fn fail_call(&self, worker: &mut Worker, tag: i32, error: Error) -> Error {
        let may_be_explained = matches!(error, Error::Transport(_)) && !worker.knows_failure();
        // If a peer has just finished, the error says so already.
        let error = may_be_explained
            .then(|| self.find_disagreement(worker, Some(Digest::END)))
            .flatten()
            .unwrap_or(error);
        // Earlier calls may still complete on slower ranks. Persistent calls have the highest tags.
        let tags = match self.context & COLLECTIVE_CONTEXT {
            // A borrowed context's other tags are those of other groups.
            0 => tag..=tag,
            _ => tag.min(self.sequence() as i32 + 1)..=i32::MAX,
        };
        if self.group.size() > 1 {
            worker.fail_collective(self.context, tags, &error.clone().into_transport());
        }
        error
    }

    fn log(&self) -> Option<Arc<CallLog>> {
        lock(&self.log).upgrade()
    }
}

/// The histories of a rank's communicators, by context.
#[derive(Default)]
pub(crate) struct Histories(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    all: BTreeMap<u64, Arc<History>>,
    /// At this many histories, the oldest of freed communicators are dropped.
    limit: usize,
    /// A disagreement that a history has found before it was thrown away.
    found: Option<Error>,
}

impl Histories {
    pub fn insert(&self, history: Arc<History>) {
        let Kept { all, limit, found } = &mut *lock(&self.0);
        if all.len() >= *limit {
            let is_freed = |history: &Arc<History>| Arc::strong_count(history) == 1;
            let surplus =
                all.values().filter(|it| is_freed(it)).count().saturating_sub(KEPT_HISTORIES);
            for (_, old) in all.extract_if(.., |_, history| is_freed(history)).take(surplus) {
                *found = found.take().or(lock(&old.found).take());
            }
            *limit = 2 * all.len() + KEPT_HISTORIES;
        }
        all.insert(history.context, history);
    }
}

impl Contexts for Histories {
    fn describe(&self, context: u64) -> String {
        context::describe(context)
    }

    fn unacknowledged(&self, context: u64, failed: &[usize]) -> Option<usize> {
        let kept = lock(&self.0);
        let Some(history) = kept.all.get(&(context | COLLECTIVE_CONTEXT)) else {
            return failed.first().copied();
        };
        let rank = history.members_among(failed).nth(history.acknowledged.load(Relaxed))?;
        history.group.job_rank(rank)
    }

    fn check_at_finish(
        &self,
        unmatched: &[Envelope],
        unread: &[Envelope],
    ) -> transport::Result<()> {
        let Kept { all, found, .. } = &mut *lock(&self.0);
        let logs = all
            .values()
            .filter_map(|it| it.log().and_then(|log| log.close(it)).or(lock(&it.found).take()));
        let logged = logs.reduce(|first, _| first).or(found.take());
        let is_unreported = |message: &&Envelope| {
            let history = all.get(&message.context);
            let has_made = history.is_some_and(|it| !it.is_to_come(message.tag as u32));
            history.is_none_or(|it| !lock(&it.refused).contains(&(message.tag as u32 % SEQUENCES)))
                && (has_made || !Digest(message.signature).waits_for_all())
        };
        let leftover =
            unmatched.iter().filter(is_unreported).min_by_key(|message| message.tag).map(
                |&message| match all.get(&message.context) {
                    Some(history) => history.disagreement_with(message),
                    None => {
                        let call = Digest(message.signature).describe(None);
                        Error::disagreement(format_args!(
                            "rank {} of the job {call}, but this rank did not",
                            message.rank
                        ))
                    }
                },
            );
        let unread = unread.iter().find(is_unreported).map(|message| {
            let call = Digest(message.signature).describe(None);
            Error::disagreement(format_args!(
                "this rank {call}, but rank {} of the job finished without taking part in that \
                 call",
                message.rank
            ))
        });
        logged.or(leftover).or(unread).map_or(Ok(()), |error| Err(error.into_transport()))
    }
}
