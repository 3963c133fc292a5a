//! A transfer between two ranks inside this process.

use std::sync::mpsc::channel;
use std::time::Duration;

use ringbell_transport::Endpoint;

/// An eager message, and one that goes by rendezvous.
const LENGTHS: [usize; 2] = [8, 256 << 10];
const TIMEOUT: Duration = Duration::from_secs(20);

/// Echoes messages between the two ranks. The thread of a rank that hangs is left running.
pub(super) fn run(job: ringbell_transport::Result<Vec<Endpoint>>) -> Result<(), String> {
    let ranks = job.map_err(|error| error.to_string())?;
    let (report, outcomes) = channel();
    for rank in ranks {
        let report = report.clone();
        let echo = move || {
            let outcome = LENGTHS.into_iter().try_for_each(|length| echo(&rank, length));
            // Before the rank is dropped, so that the cause comes ahead of its effects.
            let _ = report.send(outcome);
        };
        std::thread::Builder::new()
            .spawn(echo)
            .map_err(|error| format!("cannot start a thread: {error}"))?;
    }
    (0..2).try_for_each(|_| {
        outcomes.recv_timeout(TIMEOUT).map_err(|_| format!("nothing arrived in {TIMEOUT:?}"))?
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
