//! Seeded runs with no processes. Ranks start, hear of deaths and get their messages at any time, and
//! die at any step, losing some of what they have sent. A rank that has decided does nothing more.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;

#[derive(Default)]
struct Rank {
    agreement: Option<Agreement>,
    decision: Option<Vote>,
    is_dead: bool,
    /// It has decided, and finished. To the others it is gone, but its messages all arrive.
    has_finished: bool,
    known_gone: BTreeSet<usize>,
    /// By sender.
    inbox: Vec<VecDeque<Vec<u64>>>,
}

fn vote_of(rank: usize) -> Vote {
    Vote { flags: !(1 << rank), id: rank as u64, ..Vote::default() }
}

fn step(ranks: &mut [Rank], rank: usize, rng: &mut Rng) {
    let (size, other) = (ranks.len(), rng.usize(..ranks.len()));
    let is_gone = ranks[other].is_dead || ranks[other].has_finished;
    let own = &mut ranks[rank];
    let agreement = own.agreement.get_or_insert_with(|| Agreement::new(rank, size, vote_of(rank)));
    if rng.u8(..3) == 0 {
        own.known_gone.extend(is_gone.then_some(other));
    } else if let Some(words) = own.inbox[other].pop_front() {
        agreement.receive(other, Message::decode(&words).unwrap());
    }
    agreement.advance(|rank| own.known_gone.contains(&rank));
    own.decision = agreement.decision().cloned();
    own.has_finished = own.decision.is_some() && rng.bool();
    for (to, message) in std::mem::take(&mut agreement.outbox) {
        ranks[to].inbox[rank].push_back(message.encode());
    }
}

fn kill(ranks: &mut [Rank], victim: usize, rng: &mut Rng) {
    ranks[victim].is_dead = true;
    for rank in ranks {
        let sent = &mut rank.inbox[victim];
        sent.truncate(rng.usize(..=sent.len()));
    }
}

/// Returns whether a rank died after some rank had decided, and before all had.
fn run(seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let size = rng.usize(1..=7);
    let new = |_| Rank { inbox: vec![VecDeque::new(); size], ..Rank::default() };
    let mut ranks = Vec::from_iter((0..size).map(new));
    let (mut deaths, rarity, mut died_late) = (rng.usize(..size), 4 << rng.u32(..8), false);
    for steps in 0.. {
        let waiting = (0..size).filter(|&it| !ranks[it].is_dead && ranks[it].decision.is_none());
        let Some(rank) = rng.choice(Vec::from_iter(waiting)) else { break };
        assert!(steps < 100_000, "seed {seed}: rank {rank} waits for ever");
        let any_decided = ranks.iter().any(|it| it.decision.is_some());
        if deaths > 0 && rng.u32(..if any_decided { 4 } else { rarity }) == 0 {
            let coordinator = ranks.iter().position(|it| !it.is_dead).unwrap();
            let victim = if rng.bool() { coordinator } else { rng.usize(..size) };
            kill(&mut ranks, victim, &mut rng);
            (deaths, died_late) = (deaths - 1, died_late || any_decided);
        } else {
            step(&mut ranks, rank, &mut rng);
        }
    }
    let mut decisions = ranks.iter().filter_map(|rank| rank.decision.as_ref());
    let decision = decisions.next().expect("a rank survives");
    assert!(decisions.all(|other| other == decision), "seed {seed}");
    for (number, rank) in ranks.iter().enumerate() {
        let (is_counted, is_failed) =
            (decision.flags & 1 << number == 0, decision.failed.contains(&number));
        assert!(is_counted || is_failed, "seed {seed}: the vote of rank {number} is lost");
        assert!(rank.is_dead || !is_failed, "seed {seed}: rank {number} is alive");
    }
    died_late
}

/// `AGREEMENT_SEEDS` asks for more.
#[test]
fn all_ranks_decide_alike_whoever_dies() {
    let seeds = std::env::var("AGREEMENT_SEEDS").map_or(3000, |count| count.parse().unwrap());
    let late_deaths = (0..seeds).filter(|&seed| run(seed)).count();
    assert!(late_deaths as u64 > seeds / 20, "only {late_deaths} runs had a late death");
}

#[test]
fn a_failure_counts_as_acknowledged_only_if_all_voters_have_done_that() {
    let vote = |failed: &[usize], acknowledged: &[usize]| Vote {
        failed: failed.iter().copied().collect(),
        acknowledged: acknowledged.iter().copied().collect(),
        ..Vote::default()
    };
    let mut sum = vote(&[3, 4], &[3, 4]);
    match Message::decode(&Message::Vote(vote(&[3, 4, 5], &[3])).encode()) {
        Some(Message::Vote(other)) => sum.add(other),
        other => panic!("{other:?}"),
    }
    assert_eq!(sum, vote(&[3, 4, 5], &[3]));
}
