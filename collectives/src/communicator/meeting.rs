//! How two groups that share no communicator become an inter-communicator.
//!
//! Their leaders tell each other the members. Ranks of one job reach each other already. Any other
//! two use a connection that both still hold, or else open one: the rank of the first group listens.
//! So a process has one number for another, in all its communicators.

use super::Communicator;
use crate::{Error, Group, Result, context};
use bytemuck::{Pod, bytes_of, cast_slice, pod_collect_to_vec};
use foldhash::{HashMap, HashSet};
use ringbell_transport::{self as transport, ForeignRank, JobPort, Peer, Process};
use std::sync::Arc;

/// Gives the other leader a message, and returns its message.
pub(super) type Exchange<'a> = Box<dyn Fn(Vec<u8>) -> Result<Vec<u8>> + 'a>;

/// The name of a port, and zeros.
type Name = [u8; 1024];
/// By remote rank. None for a rank of this job, and for one that is not connected yet.
type Connections = Vec<Option<Arc<ForeignRank>>>;

/// The last byte of a message, after its contents or the text of an error.
const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;

pub(super) struct Meeting<'a> {
    pub local: &'a Communicator,
    pub leader: usize,
    /// At the leader alone.
    pub exchange: Option<Result<Exchange<'a>>>,
    /// The group with the lower number comes first. With equal ones, their ranks decide.
    pub precedence: u64,
    /// Makes an error of the call.
    pub error: fn(String) -> Error,
}

/// What the leaders have agreed on.
struct Terms {
    id: u64,
    is_first: bool,
    typed: bool,
    remote: Vec<Process>,
}

impl Terms {
    /// Reads what [`Meeting::negotiate`] has written.
    fn read(bytes: &[u8]) -> Terms {
        let words: Vec<u64> = pod_collect_to_vec(bytes);
        let [id, is_first, typed, ref remote @ ..] = words[..] else {
            unreachable!("it is checked")
        };
        Terms { id, is_first: is_first == 1, typed: typed == 1, remote: cast_slice(remote).into() }
    }
}

fn encode(outcome: &Result<Vec<u8>>) -> Vec<u8> {
    match outcome {
        Ok(bytes) => [bytes, &[SUCCESS][..]].concat(),
        Err(error) => [error.to_string().as_bytes(), &[FAILURE]].concat(),
    }
}

fn decode(mut message: Vec<u8>) -> std::result::Result<Vec<u8>, String> {
    match message.pop() {
        Some(SUCCESS) => Ok(message),
        _ => Err(String::from_utf8_lossy(&message).into()),
    }
}

impl Meeting<'_> {
    /// Collective in both groups. What fails on one rank fails on all.
    pub fn run(&self) -> Result<Communicator> {
        let is_last = |terms: &[u8]| !self.spans_jobs(&Terms::read(terms));
        let terms = Terms::read(&self.ask_leader(|it| self.negotiate(it), is_last)?);
        let connections = if self.spans_jobs(&terms) { self.connect(&terms)? } else { Vec::new() };

        let job_rank = |(rank, process): (usize, &Process)| match connections.get(rank) {
            Some(Some(connection)) => connection.peer(),
            _ => process.rank as usize,
        };
        let remote = Vec::from_iter(terms.remote.iter().enumerate().map(job_rank));
        let (local, remote) = (self.local.group(), &Group::from_job_ranks(&remote)?);
        let groups = if terms.is_first { [local, remote] } else { [remote, local] };
        Ok(self.local.inter(groups, terms.id, terms.typed))
    }

    fn spans_jobs(&self, terms: &Terms) -> bool {
        !self.local.0.foreign.is_empty() || terms.remote.iter().any(|it| self.is_foreign(it))
    }

    fn is_foreign(&self, process: &Process) -> bool {
        let endpoint = self.local.endpoint();
        process.job != endpoint.process_of(endpoint.rank()).job
    }

    /// Runs `talk` on the leader, and gives all ranks its outcome. `is_last` says whether the
    /// leaders have nothing more to exchange after that outcome.
    fn ask_leader(
        &self,
        talk: impl FnOnce(&Exchange) -> Result<Vec<u8>>,
        is_last: impl FnOnce(&[u8]) -> bool,
    ) -> Result<Vec<u8>> {
        let outcome = self.exchange.as_ref().map(|it| talk(it.as_ref().map_err(Error::clone)?));
        let message = outcome.as_ref().map(encode).unwrap_or_default();
        let message = self.local.broadcast_list(message, self.leader).inspect_err(|error| {
            if let (Some(Ok(exchange)), Some(Ok(outcome))) = (&self.exchange, &outcome)
                && !is_last(outcome)
            {
                // The other leader goes on to its next `share`, and would wait there for ever.
                drop(exchange(encode(&Err(error.clone()))));
            }
        })?;
        outcome.unwrap_or_else(|| decode(message).map_err(self.error))
    }

    /// On the leader: the fields of [`Terms`], as words.
    fn negotiate(&self, exchange: &Exchange) -> Result<Vec<u8>> {
        let (endpoint, typed) = (self.local.endpoint(), self.local.0.family.typed);
        let ours = endpoint.settings().for_collectives();
        let theirs = String::from_utf8_lossy(&exchange(ours.clone().into())?).into_owned();
        if !ours.eq_ignore_ascii_case(&theirs) {
            return Err((self.error)(format!(
                "both jobs need the same RINGBELL_ settings, but this has {ours} and the other {theirs}"
            )));
        }
        let local =
            Vec::from_iter(self.local.group().job_ranks().map(|it| endpoint.process_of(it)));
        let own_id = context::unique_id();
        let ours = [&[own_id, self.precedence, typed.into()], cast_slice(&local)].concat();
        let theirs: Vec<u64> = pod_collect_to_vec(&exchange(cast_slice(&ours).into())?);
        let garbled = || {
            (self.error)(
                "the other group's leader made another call: make the same call in both groups"
                    .into(),
            )
        };
        let [id, precedence, they_are_typed, ref words @ ..] = theirs[..] else {
            return Err(garbled());
        };
        let remote: &[Process] = bytemuck::try_cast_slice(words).map_err(|_| garbled())?;
        let members = HashSet::from_iter(&local);
        if remote.is_empty() || remote.iter().any(|process| members.contains(process)) {
            let cause = "the groups of an inter-communicator overlap: no rank may be in both";
            return Err(Error::Members(cause.into()));
        }
        let is_first = (self.precedence, local[0]) < (precedence, remote[0]);
        let terms = [id.min(own_id), is_first.into(), (typed && they_are_typed == 1).into()];
        Ok(cast_slice(&[&terms, words].concat()).into())
    }

    /// Returns the value of each remote rank, unless a rank of either group has an error.
    fn share<T: Pod>(&self, own: transport::Result<T>, is_last: bool) -> Result<Vec<T>> {
        // The other leader must hear of it even if one of these calls fails.
        let gather = || -> Result<Vec<u8>> {
            let failed = self.local.allgather_value(u8::from(own.is_err()))?;
            match failed.iter().position(|&it| it == 1) {
                Some(rank) => {
                    let cause = own.err().map(|error| error.to_string()).unwrap_or_default();
                    let cause = self.local.broadcast_list(cause.into_bytes(), rank)?;
                    Err((self.error)(format!(
                        "for rank {rank}, {}",
                        String::from_utf8_lossy(&cause)
                    )))
                }
                None => Ok(cast_slice(&self.local.allgather_value(own?)?).into()),
            }
        };
        let ours = gather();
        let talk = |exchange: &Exchange| {
            let theirs = decode(exchange(encode(&ours))?);
            ours?;
            theirs.map_err(|cause| (self.error)(format!("in the other group, {cause}")))
        };
        Ok(pod_collect_to_vec(&self.ask_leader(talk, |_| is_last)?))
    }

    /// No rank waits for a connection before all have been made, so a failure costs no timeout.
    fn connect(&self, terms: &Terms) -> Result<Connections> {
        let (endpoint, mut connections) = (self.local.endpoint(), vec![None; terms.remote.len()]);
        // The timeouts below must not run while a rank has yet to make the call.
        self.share(Ok(0_u8), false)?;
        let kept = self.keep_connections(terms, &mut connections);
        let is_missing =
            |&rank: &usize| connections[rank].is_none() && self.is_foreign(&terms.remote[rank]);
        let missing = Vec::from_iter((0..connections.len()).filter(is_missing));

        let (listens, mut port) = (terms.is_first && !missing.is_empty(), None);
        let name = kept.and_then(|()| {
            let mut name: Name = [0; _];
            if listens {
                let text = port.insert(JobPort::open(endpoint)?).name();
                name[..text.len()].copy_from_slice(text.as_bytes());
            }
            Ok(name)
        });
        let names = self.share(name, false)?;

        let mut call = || {
            let start = |&rank: &usize| {
                let name = String::from_utf8_lossy(names.get(rank).map_or(&[], |it| it));
                (rank, JobPort::connect(endpoint, name.trim_end_matches('\0')))
            };
            for (rank, attempt) in Vec::from_iter(missing.iter().map(start)) {
                let peer = attempt.wait()?;
                peer.send(0, bytes_of(&self.local.rank()).to_vec()).wait()?;
                connections[rank] = Some(peer.into_rank(terms.remote[rank], terms.id)?);
            }
            Ok(0_u8)
        };
        self.share(if terms.is_first { Ok(0) } else { call() }, false)?;

        let limit = endpoint.settings().peer_timeout;
        let mut answer = |port: &JobPort| {
            for _ in &missing {
                let peer = port.accept().timeout(limit).wait()?;
                let rank = peer.recv_into(0, [0; _]).timeout(limit).wait()?.0;
                let rank = usize::from_ne_bytes(rank);
                if missing.binary_search(&rank).is_err() || connections[rank].is_some() {
                    return Err(transport::Error::Connection(format!(
                        "rank {rank} of the other job opened a connection that was not expected"
                    )));
                }
                connections[rank] = Some(peer.into_rank(terms.remote[rank], terms.id)?);
            }
            Ok(0_u8)
        };
        self.share(port.as_ref().map_or(Ok(0), &mut answer), true)?;
        Ok(connections)
    }

    /// Finds the connections that both ends hold. Each sends a message on those that it holds, and
    /// gets one or sees the connection close.
    fn keep_connections(&self, terms: &Terms, kept: &mut Connections) -> transport::Result<()> {
        let (endpoint, tag) = (self.local.endpoint(), (terms.id >> 32) as i32);
        let ranks = HashMap::from_iter(terms.remote.iter().zip(0..));
        let mut held = endpoint.foreign_ranks();
        held.retain(|connection| ranks.contains_key(&connection.process));
        held.sort_by_key(|connection| connection.serial);
        let peers = Vec::from_iter(held.iter().map(|it| Peer::of_rank(endpoint, it)));
        peers.iter().for_each(|peer| drop(peer.send(tag, [])));
        for (connection, peer) in held.into_iter().zip(peers) {
            let rank: usize = ranks[&connection.process];
            match peer.recv(tag, 0).timeout(endpoint.settings().peer_timeout).wait() {
                Ok(_) => _ = kept[rank].get_or_insert(connection),
                Err(failed) if matches!(failed.error, transport::Error::TimedOut(_)) => {
                    return Err(failed.error);
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}
