//! Finds out which RDMA ports reach which, at a cost for each host and not for each pair of ranks.
//!
//! The ranks of a host that have the same ports are a *group*. The groups form a ring, and the first
//! rank of each probes all paths to the two adjacent groups at once.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use bincode::{Decode, Encode};

use super::networks::Findings;
use super::{Round, read, share};
use crate::base::{Choice, host_name};
use crate::job::launch::{Bootstrap, Launcher};
use crate::verbs::{Candidate, Class, Device, PathProbe, ProbeAddress, ProbedPort};

/// How long a path has to answer.
const TIMEOUT: Duration = Duration::from_secs(3);
/// Once each of the best ports has a path, the other paths get at least this much longer. Between
/// isolated networks they never answer, and a healthy job must not wait for that.
const GRACE: Duration = Duration::from_millis(50);
const POLL_EVERY: Duration = Duration::from_millis(1);
const STACK_BYTES: usize = 256 << 10;

/// What a rank publishes of its ports. It is equal for the ranks of a group.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
pub(super) struct Summary {
    digest: u64,
    ports: usize,
}

impl Summary {
    pub(super) fn new(choice: &Choice, candidates: &[Candidate]) -> Self {
        let mut hasher = DefaultHasher::new();
        (host_name(), crate::connect::kernel_id(), format!("{choice:?}{candidates:?}"))
            .hash(&mut hasher);
        Self { digest: hasher.finish(), ports: candidates.len() }
    }
}

#[derive(Clone, Copy, Encode, Decode)]
pub(super) struct Group {
    pub(super) summary: Summary,
    first_rank: usize,
}

/// From ranks, in order, each with its summary.
pub(super) fn groups(ranks: impl IntoIterator<Item = (usize, Summary)>) -> Vec<Group> {
    let mut seen = HashSet::new();
    let firsts = ranks.into_iter().filter(|(_, summary)| seen.insert(*summary));
    firsts.map(|(first_rank, summary)| Group { summary, first_rank }).collect()
}

/// A port of ours, a group, and its port.
type Path = (usize, usize, usize);

#[derive(Default, Encode, Decode)]
struct Offer {
    classes: Vec<Class>,
    addresses: Vec<(Path, ProbeAddress)>,
}

/// Collective. Afterwards any rank may call [`findings`]. `is_thorough`: wait for every path, also
/// for those that a job has no need of.
pub(super) fn probe(
    launcher: &Bootstrap,
    groups: &[Group],
    choice: &Choice,
    candidates: &[Candidate],
    is_thorough: bool,
) -> Result<(), String> {
    let Some(own) = groups.iter().position(|group| group.first_rank == launcher.rank) else {
        let rounds = [Round::Offers, Round::Paths];
        return rounds.into_iter().try_for_each(|round| launcher.share(round as u8, &[]));
    };
    let mut findings = describe(choice, candidates);
    let mut others = vec![(own + 1) % groups.len(), (own + groups.len() - 1) % groups.len()];
    others.dedup();
    others.retain(|&other| other != own);

    let mut probes = Vec::new();
    let targets = |&other: &usize| (0..groups[other].summary.ports).map(move |port| (other, port));
    let targets: Vec<_> = others.iter().flat_map(targets).collect();
    for (index, Candidate { port, .. }) in candidates.iter().enumerate() {
        let made = Device::open_port(choice, port).and_then(ProbedPort::new).and_then(|port| {
            let probe = |&(other, its)| Ok(((index, other, its), port.probe(targets.len())?));
            targets.iter().map(probe).collect::<Result<Vec<_>, String>>()
        });
        probes.extend(findings.note(made).unwrap_or_default());
    }
    let classes: Vec<_> = candidates.iter().map(|it| it.class).collect();
    let addresses = probes.iter().map(|(path, probe)| (*path, probe.address())).collect();
    share(launcher, Round::Offers, Offer { classes: classes.clone(), addresses })?;

    let (sender, started) = channel();
    let mut needed = Vec::new();
    for other in others {
        let offer = read(launcher, Round::Offers, groups[other].first_rank);
        let offer: Offer = findings.note(offer).unwrap_or_default();
        needed.extend(best(&classes).map(|port| (other, Side::Ours(port))));
        needed.extend(best(&offer.classes).map(|port| (other, Side::Theirs(port))));
        for (path, probe) in probes.extract_if(.., |(path, _)| path.1 == other) {
            let back = offer.addresses.iter().find(|(back, _)| *back == (path.2, own, path.0));
            let Some((_, address)) = back.cloned() else { continue };
            // A thread each, since connecting may block. Nobody waits for one that is late.
            let sender = sender.clone();
            let start = move || drop(sender.send((path, probe.start(&address))));
            let thread = crate::os::spawn_with_stack("ringbell-probe", STACK_BYTES, start);
            findings.note(thread.map_err(|error| format!("cannot start a thread: {error}")));
        }
    }
    drop(sender);
    // The queue pairs stay until the round is over, since the other ends may be late.
    let _probes = await_answers(&started, (!is_thorough).then_some(needed), &mut findings);
    share(launcher, Round::Paths, findings)
}

/// What each group has found.
pub(super) fn findings(launcher: &Launcher, groups: &[Group]) -> Result<Vec<Findings>, String> {
    groups.iter().map(|group| read(launcher, Round::Paths, group.first_rank)).collect()
}

/// The findings of a group that has probed nothing.
pub(super) fn describe(choice: &Choice, candidates: &[Candidate]) -> Findings {
    let port = |it: &Candidate| (format!("{}:{}", it.port.device, it.port.number), it.class);
    Findings {
        host: host_name(),
        is_listed: choice.device.is_some(),
        ports: candidates.iter().map(port).collect(),
        ..Findings::default()
    }
}

impl Findings {
    fn note<T>(&mut self, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|error| _ = self.error.get_or_insert(error)).ok()
    }
}

/// One end of the paths to a group.
#[derive(PartialEq)]
enum Side {
    Ours(usize),
    Theirs(usize),
}

fn best(classes: &[Class]) -> impl Iterator<Item = usize> {
    (0..classes.len()).filter(|&port| !classes.iter().any(|&it| classes[port].is_far_below(it)))
}

/// Ends soon after each of the `needed` ports has a path to its group. Returns the probes.
fn await_answers(
    started: &Receiver<(Path, Result<PathProbe, String>)>,
    mut needed: Option<Vec<(usize, Side)>>,
    findings: &mut Findings,
) -> Vec<(Path, PathProbe)> {
    let (start, mut limit) = (Instant::now(), TIMEOUT);
    let (mut waiting, mut answered) = (Vec::new(), Vec::new());
    loop {
        let is_over = start.elapsed() > limit;
        match started.recv_timeout(POLL_EVERY) {
            Ok((path, probe)) => waiting.extend(findings.note(probe).map(|probe| (path, probe))),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) if waiting.is_empty() => return answered,
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(POLL_EVERY),
        }
        answered.extend(waiting.extract_if(.., |(path, probe)| {
            let Some(outcome) = probe.poll() else { return false };
            if let Some(is_proved) = findings.note(outcome) {
                if is_proved { &mut findings.paths } else { &mut findings.received }.push(*path);
                let ends = [(path.1, Side::Ours(path.0)), (path.1, Side::Theirs(path.2))];
                needed.iter_mut().for_each(|needed| needed.retain(|end| !ends.contains(end)));
            }
            true
        }));
        if needed.take_if(|needed| needed.is_empty()).is_some() {
            limit = limit.min(2 * start.elapsed() + GRACE);
        }
        if is_over {
            answered.append(&mut waiting);
            return answered;
        }
    }
}
