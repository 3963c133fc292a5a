//! A transfer between two ranks inside this process.

use std::sync::mpsc::channel;
use std::time::Duration;

use crate::Endpoint;
use crate::base::{LinkChoice, LinkKind, Settings};

/// One goes through the ring, and one by rendezvous.
const LENGTHS: [usize; 2] = [8, 256 << 10];
const PATIENCE: Duration = Duration::from_secs(20);

/// A rank that is stuck is left behind.
pub(super) fn run(settings: &Settings, link: LinkKind) -> Result<(), String> {
    let settings =
        Settings { link: LinkChoice::Only(link), ranks_per_machine: None, ..settings.clone() };
    let ranks = Endpoint::local_job_with(2, settings).map_err(|error| error.to_string())?;
    let (report, outcomes) = channel();
    for rank in ranks {
        let report = report.clone();
        let echo = move || {
            let outcome = LENGTHS.into_iter().try_for_each(|length| echo(&rank, length));
            // Before the rank is dropped, so that the cause comes ahead of its effects.
            let _ = report.send(outcome);
        };
        crate::os::spawn("ringbell-trial", echo)
            .map_err(|error| format!("cannot start a thread: {error}"))?;
    }
    (0..2).try_for_each(|_| {
        outcomes.recv_timeout(PATIENCE).map_err(|_| format!("nothing arrived in {PATIENCE:?}"))?
    })
}

fn echo(rank: &Endpoint, length: usize) -> Result<(), String> {
    let sent: Vec<u8> = (0..length).map(|index| (index % 251 + 1) as u8).collect();
    let mut received = vec![0; length];
    let outcome = match rank.rank() {
        0 => {
            rank.send(&sent, 1, 0).and_then(|()| rank.recv(&mut received, Some(1), None).map(drop))
        }
        _ => rank.recv(&mut received, Some(0), None).and_then(|_| rank.send(&received, 0, 0)),
    };
    outcome.map_err(|error| error.to_string())?;
    if received == sent {
        Ok(())
    } else {
        Err(format!("a message of {length} bytes arrived changed"))
    }
}
