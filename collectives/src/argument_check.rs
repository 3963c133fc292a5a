//! The argument check of `RINGBELL_CHECK`: before a collective runs, the ranks compare their calls.
//!
//! In an alltoall, each rank tells each other what it called and what data will pass between the
//! two. An allgather then shares the verdicts, so that all ranks run the collective or all get one
//! error.

use crate::{
    Algorithm, Blocks, Call, Communicator, Data, Error, Reducer, Result, Topology,
    algorithms::{Shape, Sides},
    digest::Digest,
    execute::{OwnedRun, RankInfo, Route},
    schedule::Schedule,
};
use bytemuck::{Pod, Zeroable};
use ringbell_transport::Worker;
use ringbell_typecache::Element;
use std::{fmt, sync::Arc};

/// Text of a fixed length, padded with zeros.
#[derive(Clone, Copy, PartialEq, Zeroable, Pod)]
#[repr(transparent)]
struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    fn new(text: &str) -> Self {
        let (mut bytes, len) = ([0; N], text.len().min(N));
        bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        Text(bytes)
    }
}

impl<const N: usize> fmt::Display for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(String::from_utf8_lossy(&self.0).trim_end_matches('\0'))
    }
}

/// The data that passes one way between two ranks.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Amount {
    bytes: u64,
    signature: u64,
    /// An index into [`Element::ALL`], or past its end for a mixture.
    element: u64,
}

impl Amount {
    fn add(&mut self, data: Data) {
        self.bytes += (data.count * data.datatype.size()) as u64;
        self.signature = self.signature.rotate_left(1) ^ data.datatype.signature(data.count);
        self.element = data.datatype.element().map_or(u64::MAX, |element| element as u64);
    }

    /// Untyped bytes match anything, since packed data travels as such.
    fn matches(&self, other: &Amount) -> bool {
        let untyped = [self, other].iter().any(|a| a.element == Element::Byte as u64);
        self.bytes == other.bytes
            && (self.bytes == 0 || untyped || self.signature == other.signature)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Element::ALL.get(self.element as usize) {
            _ if self.bytes == 0 => write!(f, "nothing"),
            Some(element) => write!(f, "{} of {element}", self.bytes / element.size() as u64),
            None => {
                write!(f, "{} bytes of mixed types (signature {:x})", self.bytes, self.signature)
            }
        }
    }
}

/// What one rank tells another.
#[derive(Clone, Copy, Zeroable, Pod)]
#[repr(C)]
struct Claim {
    call: Text<112>,
    sends: Amount,
    expects: Amount,
}

/// The first difference that a rank has found, or zeros.
type Verdict = Text<320>;

fn describe(call: &Call, algorithm: Algorithm, blocking: bool) -> String {
    let mut text = String::from(if blocking { "" } else { "non-blocking " });
    text += call.operation().name();
    if let Call::Allgather { recv: Blocks::Varying { .. } | Blocks::Typed { .. }, .. } = call {
        text += "v";
    }
    match call.operands().map(|operands| operands.op) {
        Some(Reducer::Builtin(op)) => text += &format!(" by {op}"),
        Some(Reducer::User { op, .. }) if op.is_commutative() => {
            text += " by a commutative function"
        }
        Some(Reducer::User { .. }) => text += " by a function",
        None => {}
    }
    if let Call::ReduceScatter { counts: Some(_), .. } = call {
        text += " with varying counts";
    }
    if let Some(root) = call.root() {
        text += &format!(" with root {root}");
    }
    if algorithm != Algorithm::Tuned {
        text += &format!(" ({algorithm})");
    }
    text
}

/// The data that this rank sends to `peer`, and that it expects from it.
fn exchanged<'a>(call: &Call<'a>, rank: usize, peer: usize) -> Result<[Option<Data<'a>>; 2]> {
    let block = |blocks: Option<Blocks<'a>>, root| match blocks {
        Some(blocks) if rank == root => blocks.block(peer).map(Some),
        _ => Ok(None),
    };
    Ok(match *call {
        Call::Broadcast { data, .. } => [Some(data); 2],
        Call::ReduceScatter { operands, counts: Some(counts) } => {
            [peer, rank].map(|owner| Some(operands.at(operands.recv, counts[owner])))
        }
        Call::Gather { send, recv, root, .. } => {
            [send.filter(|_| peer == root), block(recv, root)?]
        }
        Call::Scatter { send, recv, root, .. } => {
            [block(send, root)?, recv.filter(|_| peer == root)]
        }
        Call::Allgather { send, recv } => {
            [Some(send.map_or(recv.block(rank), Ok)?), Some(recv.block(peer)?)]
        }
        Call::Alltoall { send, recv } => {
            [Some(send.unwrap_or(recv).block(peer)?), Some(recv.block(peer)?)]
        }
        _ => [call.operands().map(|operands| operands.at(operands.recv, operands.count)); 2],
    })
}

/// As [`exchanged`], with a rank of the remote group. This rank's group has `size` ranks.
fn exchanged_inter<'a>(call: &Call<'a>, size: usize, peer: usize) -> Result<[Option<Data<'a>>; 2]> {
    Ok(match (*call, call.root()) {
        (_, Some(root)) if root != peer && root != Communicator::ROOT => [None; 2],
        (Call::ReduceScatter { operands, counts }, _) => {
            let total = counts.map_or(operands.count * size, |counts| counts.iter().sum());
            [Some(operands.at(operands.recv, total)); 2]
        }
        (Call::Allgather { send, recv }, _) => [send, Some(recv.block(peer)?)],
        _ => exchanged(call, Communicator::ROOT, peer)?,
    })
}

fn claim_neighbours(
    claims: &mut [Claim],
    call: &Call,
    topology: &Topology,
    rank: usize,
) -> Result<()> {
    let (Call::NeighbourAllgather { recv, .. } | Call::NeighbourAlltoall { recv, .. }) = call
    else {
        return Ok(());
    };
    for (block, source) in topology.sources(rank).into_iter().enumerate() {
        if let Some(source) = source {
            claims[source].expects.add(recv.block(block)?);
        }
    }
    let destinations = topology.destinations(rank);
    for block in (0..destinations.len()).map(|index| topology.send_block(index)) {
        match (destinations[block], call) {
            (Some(to), Call::NeighbourAllgather { send, .. }) => claims[to].sends.add(*send),
            (Some(to), Call::NeighbourAlltoall { send, .. }) => {
                claims[to].sends.add(send.block(block)?)
            }
            _ => {}
        }
    }
    Ok(())
}

pub(crate) struct ArgumentCheck {
    /// What this rank tells each rank.
    made: Vec<Claim>,
    claims: OwnedRun<Claim>,
    verdicts: OwnedRun<Verdict>,
}

impl ArgumentCheck {
    /// `call` has passed the checks of its arguments.
    pub fn new(
        call: &Call,
        algorithm: Algorithm,
        blocking: bool,
        info: RankInfo,
        topology: Option<&Topology>,
        schedule: impl FnMut(Shape) -> Arc<Schedule>,
    ) -> Result<Box<ArgumentCheck>> {
        let RankInfo { size, rank, .. } = info;
        let blank =
            Claim { call: Text::new(&describe(call, algorithm, blocking)), ..Claim::zeroed() };
        let mut made = vec![blank; size];
        for (peer, claim) in made.iter_mut().enumerate().filter(|&(peer, _)| peer != rank) {
            let [sends, expects] = exchanged(call, rank, peer)?;
            sends.inspect(|&data| claim.sends.add(data));
            expects.inspect(|&data| claim.expects.add(data));
        }
        if let Some(topology) = topology {
            claim_neighbours(&mut made, call, topology, rank)?;
        }
        Self::of_claims(made, info, schedule)
    }

    /// On an inter-communicator, where `rank` counts through both groups. The ranks name a root in
    /// three ways, so a wrong one shows in the amounts.
    pub fn inter(
        call: &Call,
        sides: &Sides,
        rank: usize,
        schedule: impl FnMut(Shape) -> Arc<Schedule>,
    ) -> Result<Box<ArgumentCheck>> {
        let text = match call {
            Call::Allreduce(_) | Call::Allgather { .. } => describe(call, Algorithm::Tuned, true),
            _ => call.operation().name().into(),
        };
        let mut made = vec![Claim { call: Text::new(&text), ..Claim::zeroed() }; sides.size()];
        for (peer, claim) in made[sides.remote.clone()].iter_mut().enumerate() {
            let [sends, expects] = exchanged_inter(call, sides.local.len(), peer)?;
            sends.inspect(|&data| claim.sends.add(data));
            expects.inspect(|&data| claim.expects.add(data));
        }
        Self::of_claims(made, RankInfo { size: sides.size(), rank, degrees: None }, schedule)
    }

    fn of_claims(
        made: Vec<Claim>,
        info: RankInfo,
        mut schedule: impl FnMut(Shape) -> Arc<Schedule>,
    ) -> Result<Box<ArgumentCheck>> {
        let claims =
            OwnedRun::new(|recv| Call::Alltoall { send: None, recv }, info, &mut schedule)?;
        let verdicts = OwnedRun::new(|recv| Call::Allgather { send: None, recv }, info, schedule)?;
        Ok(Box::new(ArgumentCheck { made, claims, verdicts }))
    }

    /// Makes this the check of the call that `text` describes, of which the planned one is a step.
    pub fn rename(&mut self, text: &str) {
        self.made.iter_mut().for_each(|claim| claim.call = Text::new(text));
    }

    pub fn begin(&mut self) {
        self.claims.begin(&self.made);
    }

    /// Like `Run::advance`. Once the ranks have agreed, it keeps returning `Ok`.
    pub fn advance(&mut self, worker: &mut Worker, route: Route) -> Option<Result<()>> {
        let route = Route { digest: Digest::NONE, ..route };
        if self.claims.is_running() {
            let verdict = match self.claims.advance(worker, route)? {
                Ok(received) => first_difference(&self.made, received, route.history.rank),
                Err(error) => return Some(Err(error)),
            };
            self.verdicts.begin(&vec![Text::new(&verdict.unwrap_or_default()); self.made.len()]);
        }
        if !self.verdicts.is_running() {
            return Some(Ok(()));
        }
        Some(self.verdicts.advance(worker, route)?.and_then(|verdicts| {
            match verdicts.iter().find(|&&verdict| verdict != Verdict::zeroed()) {
                Some(verdict) => {
                    route.history.record_refusal_by_all(route.tag);
                    Err(Error::Mismatch(format!("the ranks disagree on a collective: {verdict}")))
                }
                None => Ok(()),
            }
        }))
    }
}

fn first_difference(made: &[Claim], received: &[Claim], rank: usize) -> Option<String> {
    let pairs = || made.iter().zip(received).enumerate();
    if let Some((peer, (mine, theirs))) = pairs().find(|(_, (m, t))| m.call != t.call) {
        let (mine, theirs) = (mine.call, theirs.call);
        return Some(format!("rank {rank} called {mine}, but rank {peer} called {theirs}"));
    }
    let (peer, (mine, theirs)) = pairs().find(|(_, (m, t))| !m.expects.matches(&t.sends))?;
    let (call, expects, sends) = (mine.call, mine.expects, theirs.sends);
    Some(format!("in {call}, rank {rank} expects {expects}, but rank {peer} has {sends}"))
}
