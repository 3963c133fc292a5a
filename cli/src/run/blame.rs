//! Which rank a failure began with.
//!
//! When one rank fails, its peers fail moments later, and may well exit before it does. So the
//! blame follows the order in which ranks *left the job*, not the order in which they exited.

use nix::sys::signal::Signal;

use super::Failure;
use super::pmi::Farewell;

#[derive(Clone, Copy)]
pub(super) enum Exit {
    Code(u8),
    Signal(i32),
}

/// When a rank left. Within one turn of the keeper, the order that it saw is only a hint.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) turn: u64,
    pub(super) step: u64,
}

/// What has become of a rank.
#[derive(Default)]
pub(super) struct Fate {
    pub(super) joined: bool,
    pub(super) farewell: Option<Farewell>,
    pub(super) disconnected: bool,
    pub(super) left: Option<Moment>,
    pub(super) exit: Option<Exit>,
}

pub(super) struct Verdict {
    pub(super) failure: Failure,
    /// No rank that still runs can change the verdict, or has a claim to more time.
    pub(super) is_settled: bool,
}

/// The first cause, if any rank has failed. `awaited` tells if others wait for a rank to join.
pub(super) fn judge(fates: &[Fate], awaited: impl Fn(usize) -> bool) -> Option<Verdict> {
    let (rank, left, (status, cause)) = fates
        .iter()
        .enumerate()
        .filter_map(|(rank, fate)| Some((rank, fate.left?, fate.fault(awaited(rank))?)))
        .min_by_key(|&(rank, left, _)| (left.turn, fates[rank].innocence(), left.step))?;

    // A rank that merely reports an error at its end leaves the others able to report theirs.
    let others_may_finish = fates[rank].ended_in_order() && !awaited(rank);
    let matters =
        |fate: &&Fate| others_may_finish || fate.left.is_some_and(|other| other.turn <= left.turn);
    Some(Verdict {
        failure: Failure::new(status.max(1), format!("rank {rank} {cause}")),
        is_settled: fates.iter().filter(matters).all(|fate| fate.exit.is_some()),
    })
}

impl Fate {
    /// It has joined, and has not said that it leaves.
    pub(super) fn is_member(&self) -> bool {
        self.joined && self.farewell.is_none()
    }

    fn ended_in_order(&self) -> bool {
        matches!(self.farewell, None | Some(Farewell::Finished))
            && !self.is_member()
            && matches!(self.exit, Some(Exit::Code(_)))
    }

    /// The status and the cause, if this rank has failed. It has left.
    fn fault(&self, awaited: bool) -> Option<(u8, String)> {
        // A status of 0 may be a wrapper's, or follow an error that the program has handled.
        const UNFINISHED: &str = "without finishing: unless an error shows above, it must drop \
                                  its world or call MPI_Finalize";
        const UNJOINED: &str = "before joining the job, while other ranks wait for it";
        Some(match (&self.farewell, self.exit) {
            (Some(Farewell::Aborted { code, reason }), _) => (*code as u8, aborted(*code, reason)),
            (Some(Farewell::BrokeProtocol(fault)), _) => {
                (1, format!("broke the PMI-1 protocol with {fault}"))
            }
            (_, Some(Exit::Signal(signal))) => {
                let cause = format!("was killed by {}", spell_signal(signal));
                (signal_status(signal), cause)
            }
            (_, Some(Exit::Code(0))) if self.is_member() => {
                (0, format!("{} {UNFINISHED}", exited(0)))
            }
            // It has met an error, and has most likely named it.
            (_, Some(Exit::Code(code))) if self.is_member() => {
                (code, format!("{} without finishing", exited(code)))
            }
            (_, Some(Exit::Code(code))) if awaited => {
                (code, format!("{} {UNJOINED}", exited(code)))
            }
            (_, Some(Exit::Code(code @ 1..))) => (code, exited(code)),
            (_, None) if self.is_member() => (1, "left the job without finishing".into()),
            (_, None) if awaited && self.disconnected => (1, format!("closed PMI_FD {UNJOINED}")),
            _ => return None,
        })
    }

    /// Among ranks that left in the same turn: how likely is it that this one only followed?
    fn innocence(&self) -> u8 {
        const ABORT: i32 = Signal::SIGABRT as i32;
        /// How our C library exits when it has lost a peer.
        const MPI_ERR_PROC_ABORTED: u8 = 58;
        match (&self.farewell, self.exit) {
            (None, Some(Exit::Code(MPI_ERR_PROC_ABORTED))) => 6,
            // Its peers could not notice until that turn was over.
            (Some(_), _) => 5,
            // These are how programs answer an error, the first most often.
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
    let message = format!("the job was interrupted by {}", spell_signal(signal));
    Failure::new(signal_status(signal), message)
}

pub(super) fn signal_status(signal: i32) -> u8 {
    128 + signal as u8
}

pub(super) fn spell_signal(signal: i32) -> String {
    match Signal::try_from(signal) {
        Ok(name) => format!("signal {signal} ({name})"),
        Err(_) => format!("signal {signal}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(turn: u64, farewell: Option<Farewell>, exit: Option<Exit>) -> Fate {
        Fate {
            joined: true,
            farewell,
            disconnected: exit.is_some(),
            left: Some(Moment { turn, step: 0 }),
            exit,
        }
    }

    fn panicked(turn: u64) -> Fate {
        let (code, reason) = (101, "panicked".into());
        let farewell = Farewell::Aborted { code, reason };
        left(turn, Some(farewell), Some(Exit::Code(101)))
    }

    fn verdict(fates: &[Fate]) -> (u8, bool) {
        let verdict = judge(fates, |_| false).unwrap();
        (verdict.failure.status, verdict.is_settled)
    }

    #[test]
    fn a_rank_that_left_earlier_is_waited_for() {
        let finished = |exit| left(1, Some(Farewell::Finished), exit);
        assert_eq!(verdict(&[panicked(2), finished(None)]), (101, false));
        for (code, status) in [(0, 101), (3, 3)] {
            let fates = [panicked(2), finished(Some(Exit::Code(code)))];
            assert_eq!(verdict(&fates), (status, true));
        }
    }

    #[test]
    fn in_one_turn_the_least_likely_follower_is_blamed() {
        let silent = |exit| left(1, None, Some(exit));
        let mut fates = vec![silent(Exit::Code(58))];
        let codes = [1, 134, 7, 0].map(|code| silent(Exit::Code(code)));
        for fate in [panicked(1)].into_iter().chain(codes).chain([silent(Exit::Signal(9))]) {
            let blamed = format!("rank {} ", fates.len());
            fates.push(fate);
            let Verdict { failure, is_settled } = judge(&fates, |_| false).unwrap();
            assert!(is_settled && failure.message.starts_with(&blamed), "{}", failure.message);
        }
    }

    #[test]
    fn only_a_status_of_0_suggests_a_missing_finalize() {
        for (code, suggests) in [(Some(0), true), (Some(16), false), (None, false)] {
            let verdict = judge(&[left(1, None, code.map(Exit::Code))], |_| false).unwrap();
            assert_eq!(verdict.failure.message.contains("MPI_Finalize"), suggests, "{code:?}");
        }
    }

    #[test]
    fn a_later_death_does_not_take_the_blame() {
        let fates = [left(2, None, Some(Exit::Signal(11))), panicked(1)];
        assert_eq!(verdict(&fates), (101, true));
    }
}
