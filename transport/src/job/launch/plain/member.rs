//! The side of every rank but 0.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::connection::{self, Message};
use super::{End, Mailbox, NOTICE_DELAY, Plan, is_hang_up};
use crate::base::notify;

/// How long to try one address, so that a dead one does not hide the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn serve(plan: &Plan, mailbox: &mut Mailbox, first: Message) -> Result<(), End> {
    let (stream, root) = join(plan).await.map_err(End::failure)?;
    let (mut reader, mut writer) = stream.into_split();
    let (mut request, mut has_finished) = (Some(first), false);
    loop {
        let incoming = Message::receive(&mut reader);
        tokio::pin!(incoming);
        let message = loop {
            if let Some(request) = request.take() {
                // If this fails, the reader learns why.
                let _ = request.send(&mut writer).await;
                has_finished |= matches!(request, Message::Finished);
                if let Message::PeerFailed(reason) = request {
                    return Err(End::failure(reason));
                }
            }
            tokio::select! {
                message = &mut incoming => break message,
                next = mailbox.next() => request = Some(match next {
                    Some(next) => next,
                    None => return Ok(()),
                }),
            }
        };
        match message {
            Ok(Message::Gathered(values)) => mailbox.deliver(values),
            Ok(Message::Finished) => return Ok(()),
            Ok(Message::End(end)) => return Err(end),
            Err(error) if plan.outlasts(&error) && has_finished => return Ok(()),
            Err(error) if plan.outlasts(&error) && !mailbox.sharing && !mailbox.aborted => {
                return serve_alone(mailbox, End::lost(0, &root, Some(error))).await;
            }
            other => return Err(End::lost(0, &root, other.err())),
        }
    }
}

/// Awaits the rank's last request, with no connection to rank 0.
async fn serve_alone(mailbox: &mut Mailbox, lost: End) -> Result<(), End> {
    tracing::warn!(cause = lost.reason, "going on without the start-up connection");
    match mailbox.next().await {
        None | Some(Message::Finished) => Ok(()),
        Some(Message::End(end)) => Err(end),
        Some(Message::PeerFailed(reason)) => Err(End::failure(reason)),
        Some(_) => Err(lost),
    }
}

/// Connects until rank 0 answers, and returns the connection and rank 0's host. Rank 0 may not have
/// started, its name may not resolve yet, and a proxy or an earlier job may be answering in its
/// place.
async fn join(plan: &Plan) -> Result<(TcpStream, String), String> {
    let (rank, root, started) = (plan.rank, &plan.root, Instant::now());
    let (mut pause, mut noticed) = (Duration::from_millis(5), false);
    let mut cause = String::from("nothing answers");
    let attempts = async {
        loop {
            match connect(plan).await {
                Ok((stream, Message::Welcome { host })) => return Ok((stream, host)),
                Ok((_, Message::Refusal(reason))) => return Err(reason),
                Ok((_, Message::End(end))) => return Err(end.reason),
                Ok(_) => cause = explain(&ErrorKind::InvalidData.into()),
                Err(error) => cause = explain(&error),
            }
            if started.elapsed() > NOTICE_DELAY && !std::mem::replace(&mut noticed, true) {
                notify(&format!("rank {rank} still waits for rank 0 at {root}: {cause}"));
            }
            sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    };
    timeout_at(started + plan.start_timeout, attempts).await.unwrap_or_else(|_| {
        Err(format!(
            "rank {rank} did not reach rank 0 at {root} within {:?}: {cause}; check RINGBELL_ROOT \
             and that rank 0 runs, or raise RINGBELL_START_TIMEOUT",
            plan.start_timeout
        ))
    })
}

/// Resolves the name on a thread of ours: tokio's stacks leave no room for the process's
/// thread-local data.
async fn resolve(root: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = root.parse() {
        return Ok(vec![address]);
    }
    let (root, (answer, addresses)) = (root.to_owned(), oneshot::channel());
    let look_up = move || drop(answer.send(root.to_socket_addrs().map(Vec::from_iter)));
    crate::os::spawn("ringbell-lookup", look_up)?;
    addresses.await.map_err(io::Error::other)?
}

/// Tries all of rank 0's addresses at once, until it has proved itself at one.
async fn first_to_answer(plan: &Plan) -> SocketAddr {
    let (mut attempts, secret) = (JoinSet::new(), plan.secret);
    for &address in &plan.addresses {
        let greet = move || async move {
            connection::handshake(secret).initiate(&mut TcpStream::connect(address).await?).await
        };
        attempts.spawn(async move {
            while greet().await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
            address
        });
    }
    attempts.join_next().await.and_then(Result::ok).expect("an attempt ends only by an answer")
}

async fn connect(plan: &Plan) -> io::Result<(TcpStream, Message)> {
    let mut failure = io::Error::other("the name has no address");
    let addresses = match plan.addresses[..] {
        [] => resolve(&plan.root).await?,
        _ => vec![timeout(CONNECT_TIMEOUT, first_to_answer(plan)).await?],
    };
    for address in addresses {
        let attempt = async {
            let mut stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
            connection::configure(&stream, plan.peer_timeout)?;
            timeout(CONNECT_TIMEOUT, connection::handshake(plan.secret).initiate(&mut stream))
                .await??;
            let join =
                Message::Join { rank: plan.rank, size: plan.size, host: crate::base::host_name() };
            join.send(&mut stream).await?;
            let answer = Message::receive(&mut stream).await?;
            io::Result::Ok((stream, answer))
        };
        match attempt.await {
            Ok(answered) => return Ok(answered),
            // Of several addresses, the one at which something listens tells the most.
            Err(_) if is_hang_up(&failure) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        _ if is_hang_up(error) => {
            "it closed the connection, as it does if RINGBELL_SECRET differs".into()
        }
        ErrorKind::InvalidData => "what answers there is not rank 0 of this job".into(),
        ErrorKind::TimedOut => "nothing answers".into(),
        _ => error.to_string(),
    }
}
