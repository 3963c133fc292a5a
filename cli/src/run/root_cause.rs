//! Finds the root cause of a failed job.
//!
//! When one rank fails, its peers fail moments later, and may well exit before it does. So the root
//! cause is the first rank to *leave the job*, not the first to exit.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::Failure;
use super::pmi::Departure;

#[derive(Clone, Copy)]
pub(super) enum Exit {
    Code(u8),
    Signal(i32),
}

/// When a rank left. Within one pass of the supervisor's event loop, `step` is only a hint.
#[derive(Clone, Copy)]
pub(super) struct Time {
    pub(super) pass: u64,
    pub(super) step: u64,
}

/// What the supervisor knows of a rank.
#[derive(Default)]
pub(super) struct RankState {
    pub(super) joined: bool,
    pub(super) departure: Option<Departure>,
    pub(super) left: Option<Time>,
    pub(super) exit: Option<Exit>,
}

pub(super) struct RootCause {
    pub(super) failure: Failure,
    /// Whether no running rank can change the result, or should get more time.
    pub(super) is_final: bool,
}

/// The root cause, if any rank has failed. `awaited` tells if others wait for a rank to join.
pub(super) fn find(states: &[RankState], awaited: impl Fn(usize) -> bool) -> Option<RootCause> {
    find_among(states, awaited, |_| true)
}

/// Like [`find`], for a job that is to keep going. Only an abort or a failed start ends that early,
/// and ranks that died count only if all did.
pub(super) fn find_among_survivors(
    states: &[RankState],
    awaited: impl Fn(usize) -> bool,
) -> Option<RootCause> {
    let is_over = states.iter().all(|state| state.exit.is_some());
    let has_survivors = !states.iter().all(RankState::has_died);
    find_among(states, &awaited, |rank| match states[rank].departure {
        Some(Departure::Aborted { .. } | Departure::BrokeProtocol(_)) => true,
        _ => awaited(rank) || is_over && !(has_survivors && states[rank].has_died()),
    })
}

/// For a job that has succeeded: names the ranks that died, if any did.
pub(super) fn outlived(states: &[RankState]) -> Option<Failure> {
    let dead = states.iter().enumerate().filter(|(_, state)| state.has_died());
    let deaths = dead.filter_map(|(rank, it)| Some(format!("rank {rank} {}", it.fault(false)?.1)));
    let deaths = deaths.reduce(|all, next| format!("{all}; {next}"))?;
    Some(Failure::new(0, format!("the job kept going after {deaths}")))
}

fn find_among(
    states: &[RankState],
    awaited: impl Fn(usize) -> bool,
    counts: impl Fn(usize) -> bool,
) -> Option<RootCause> {
    let (rank, left, (status, cause)) = states
        .iter()
        .enumerate()
        .filter(|&(rank, _)| counts(rank))
        .filter_map(|(rank, state)| Some((rank, state.left?, state.fault(awaited(rank))?)))
        .min_by_key(|&(rank, left, _)| (left.pass, states[rank].likely_follower(), left.step))?;

    // A rank that merely reports an error at its end leaves the others able to report theirs.
    let others_may_finish = states[rank].ended_in_order() && !awaited(rank);
    let matters = |state: &&RankState| {
        others_may_finish || state.left.is_some_and(|other| other.pass <= left.pass)
    };
    Some(RootCause {
        failure: Failure::new(status.max(1), format!("rank {rank} {cause}")),
        is_final: states.iter().filter(matters).all(|state| state.exit.is_some()),
    })
}

impl RankState {
    /// Whether the rank has joined, and has neither finalized nor aborted.
    pub(super) fn is_member(&self) -> bool {
        self.joined && self.departure.is_none()
    }

    /// Whether the rank joined, and then was killed or exited without finishing. A crash after
    /// finishing is the program's own failure.
    fn has_died(&self) -> bool {
        const KILL: i32 = Signal::SIGKILL as i32;
        self.is_member() || self.joined && matches!(self.exit, Some(Exit::Signal(KILL)))
    }

    fn ended_in_order(&self) -> bool {
        matches!(self.departure, None | Some(Departure::Finished))
            && !self.is_member()
            && matches!(self.exit, Some(Exit::Code(_)))
    }

    /// The exit status and the cause, if this rank, which has left, has failed.
    fn fault(&self, awaited: bool) -> Option<(u8, String)> {
        // A status of 0 may be a wrapper's, or follow an error that the program has handled.
        const UNFINISHED: &str = "without finishing: unless an error shows above, make it call \
             `finish` or drop its communicators (Rust), or call MPI_Finalize (C)";
        const UNJOINED: &str = "before joining the job, while other ranks wait for it";
        Some(match (&self.departure, self.exit) {
            (Some(Departure::Aborted { code, reason }), _) => (*code as u8, aborted(*code, reason)),
            (Some(Departure::BrokeProtocol(fault)), _) => {
                (1, format!("broke the PMI-1 protocol with {fault}"))
            }
            (_, Some(Exit::Signal(signal))) => {
                let cause = format!("was killed by {}", signal_name(signal));
                (signal_status(signal), cause)
            }
            (_, Some(Exit::Code(0))) if self.is_member() => {
                (0, format!("{} {UNFINISHED}", exited(0)))
            }
            // The rank has met an error, and has most likely printed it.
            (_, Some(Exit::Code(code))) if self.is_member() => {
                (code, format!("{} without finishing", exited(code)))
            }
            (_, Some(Exit::Code(code))) if awaited => {
                (code, format!("{} {UNJOINED}", exited(code)))
            }
            (_, Some(Exit::Code(code @ 1..))) => (code, exited(code)),
            (_, None) if self.is_member() => (1, "left the job without finishing".into()),
            _ => return None,
        })
    }

    /// Orders ranks that left in the same pass: the higher, the likelier that this one only reacted
    /// to another's failure.
    fn likely_follower(&self) -> u8 {
        const ABORT: i32 = Signal::SIGABRT as i32;
        /// How our C library exits when it has lost a peer.
        const MPI_ERR_PROC_ABORTED: u8 = 58;
        match (&self.departure, self.exit) {
            (None, Some(Exit::Code(MPI_ERR_PROC_ABORTED))) => 6,
            // The rank was still waiting for our reply, so its peers could not notice in that pass.
            (Some(_), _) => 5,
            // The usual ways in which programs react to an error, the commonest first.
            (None, Some(Exit::Code(1 | 101))) => 4,
            (None, Some(Exit::Code(134) | Exit::Signal(ABORT))) => 3,
            (None, Some(Exit::Signal(_) | Exit::Code(129..160))) => 0,
            (None, Some(Exit::Code(0))) => 1,
            (None, _) => 2,
        }
    }
}

fn aborted(code: i32, reason: &str) -> String {
    match (code, reason) {
        (101, "panicked") => reason.into(),
        (_, "") => format!("aborted the job with status {code}"),
        _ => format!("aborted the job with status {code}: {reason}"),
    }
}

fn exited(code: u8) -> String {
    match Signal::try_from(i32::from(code) - 128) {
        Ok(signal) => format!("exited with status {code} (as a shell does after {signal})"),
        Err(_) => format!("exited with status {code}"),
    }
}

pub(super) fn interrupted(signal: i32) -> Failure {
    let message = format!("the job was interrupted by {}", signal_name(signal));
    Failure::new(signal_status(signal), message)
}

/// The status is that of `timeout`.
pub(super) fn timed_out(limit: Duration) -> Failure {
    let message = format!(
        "the job ran past its time limit of {limit:?}; raise --timeout, or if the job hangs, set \
         RINGBELL_HANG_REPORT to fewer seconds than that to see what each rank waits for"
    );
    Failure::new(124, message)
}

pub(super) fn signal_status(signal: i32) -> u8 {
    128 + signal as u8
}

pub(super) fn signal_name(signal: i32) -> String {
    match Signal::try_from(signal) {
        Ok(name) => format!("signal {signal} ({name})"),
        Err(_) => format!("signal {signal}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(pass: u64, departure: Option<Departure>, exit: Option<Exit>) -> RankState {
        RankState { joined: true, departure, left: Some(Time { pass, step: 0 }), exit }
    }

    fn panicked(pass: u64) -> RankState {
        let (code, reason) = (101, "panicked".into());
        let departure = Departure::Aborted { code, reason };
        left(pass, Some(departure), Some(Exit::Code(101)))
    }

    fn outcome(states: &[RankState]) -> (u8, bool) {
        let cause = find(states, |_| false).unwrap();
        (cause.failure.status, cause.is_final)
    }

    #[test]
    fn a_rank_that_left_earlier_is_waited_for() {
        let finished = |exit| left(1, Some(Departure::Finished), exit);
        assert_eq!(outcome(&[panicked(2), finished(None)]), (101, false));
        for (code, status) in [(0, 101), (3, 3)] {
            let states = [panicked(2), finished(Some(Exit::Code(code)))];
            assert_eq!(outcome(&states), (status, true));
        }
    }

    #[test]
    fn in_one_pass_the_least_likely_follower_is_the_root_cause() {
        let silent = |exit| left(1, None, Some(exit));
        let mut states = vec![silent(Exit::Code(58))];
        let codes = [1, 134, 7, 0].map(|code| silent(Exit::Code(code)));
        for state in [panicked(1)].into_iter().chain(codes).chain([silent(Exit::Signal(9))]) {
            let expected = format!("rank {} ", states.len());
            states.push(state);
            let RootCause { failure, is_final } = find(&states, |_| false).unwrap();
            assert!(is_final && failure.message.starts_with(&expected), "{}", failure.message);
        }
    }

    #[test]
    fn only_a_status_of_0_suggests_a_missing_finalize() {
        for (code, suggests) in [(Some(0), true), (Some(16), false), (None, false)] {
            let cause = find(&[left(1, None, code.map(Exit::Code))], |_| false).unwrap();
            assert_eq!(cause.failure.message.contains("MPI_Finalize"), suggests, "{code:?}");
        }
    }

    #[test]
    fn a_job_that_keeps_going_has_the_status_of_its_survivors() {
        let status = |states: &[RankState]| {
            find_among_survivors(states, |_| false).map(|cause| cause.failure.status)
        };
        let killed = || left(1, None, Some(Exit::Signal(9)));
        let finished = |code| left(2, Some(Departure::Finished), Some(Exit::Code(code)));
        let running = || RankState { joined: true, ..RankState::default() };
        assert_eq!(status(&[killed(), finished(3), running()]), None);
        assert_eq!(status(&[killed(), finished(0)]), None);
        assert_eq!(status(&[killed(), finished(0), finished(3)]), Some(3));
        let signalled = |signal| left(2, Some(Departure::Finished), Some(Exit::Signal(signal)));
        assert_eq!(status(&[killed(), finished(0), signalled(11)]), Some(139));
        assert_eq!(status(&[finished(0), signalled(9)]), None);
        assert_eq!(status(&[killed(), killed()]), Some(137));
        assert_eq!(status(&[killed(), panicked(2), running()]), Some(101));
        assert!(find_among_survivors(&[killed(), running()], |rank| rank == 0).is_some());
    }

    #[test]
    fn a_later_death_is_not_the_root_cause() {
        let states = [left(2, None, Some(Exit::Signal(11))), panicked(1)];
        assert_eq!(outcome(&states), (101, true));
    }
}
