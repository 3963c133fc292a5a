//! The side of rank 0.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::connection::{self, Message};
use super::{End, Mailbox, NOTICE_DELAY, Plan};
use crate::base::notify;
use crate::connect::Secret;

/// How many unauthenticated connections are kept, besides one for each missing rank. Beyond that,
/// the oldest is dropped.
const SPARE_HANDSHAKES: usize = 64;
/// How long the ranks of a failed job get to read the notification and disconnect.
const LINGER: Duration = Duration::from_millis(500);
const RANGES_NAMED: usize = 20;

struct Member {
    host: String,
    writer: OwnedWriteHalf,
}

struct Root<'a> {
    plan: &'a Plan,
    /// The ranks that have joined, and not yet finished.
    members: BTreeMap<usize, Member>,
    /// The next message of each member.
    incoming: JoinSet<(usize, OwnedReadHalf, io::Result<Message>)>,
    shares: BTreeMap<usize, Vec<u8>>,
    /// Set once a member has been dropped without having finished. No round can be completed after that.
    silent: Option<End>,
}

pub(super) async fn serve(plan: &Plan, mailbox: &mut Mailbox, first: Message) -> Result<(), End> {
    let mut root = Root {
        plan,
        members: BTreeMap::new(),
        incoming: JoinSet::new(),
        shares: BTreeMap::new(),
        silent: None,
    };
    let outcome = root.run(mailbox, first).await;
    if let Err(end) = &outcome {
        let _ = timeout(LINGER, root.broadcast_end(end)).await;
    }
    outcome
}

impl Root<'_> {
    async fn run(&mut self, mailbox: &mut Mailbox, first: Message) -> Result<(), End> {
        self.handle(0, Ok(first)).await?;
        self.admit_all().await?;
        let mut finished = false;
        while !(finished && self.members.is_empty()) {
            if self.shares.len() == self.plan.size {
                let values: Vec<_> = std::mem::take(&mut self.shares).into_values().collect();
                self.broadcast(&Message::Gathered(values.clone())).await;
                mailbox.deliver(values);
            }
            tokio::select! {
                request = mailbox.next() => match request {
                    Some(Message::Finished) => finished = true,
                    Some(request) => self.handle(0, Ok(request)).await?,
                    None => return Ok(()),
                },
                Some(Ok((rank, reader, message))) = self.incoming.join_next() => {
                    self.handle(rank, message).await?;
                    self.listen_to(rank, reader);
                }
            }
        }
        Ok(())
    }

    async fn handle(&mut self, rank: usize, message: io::Result<Message>) -> Result<(), End> {
        match message {
            Ok(Message::Share(bytes)) => _ = self.shares.insert(rank, bytes),
            Ok(Message::Finished) => {
                if let Some(mut member) = self.members.remove(&rank) {
                    let _ = Message::Finished.send(&mut member.writer).await;
                }
            }
            Ok(Message::End(end)) => return Err(end),
            Ok(Message::PeerFailed(reason)) => return Err(End::failure(reason)),
            Err(error) if self.plan.outlasts(&error) => {
                let member = self.members.remove(&rank).expect("it was listened to");
                let end = self.silent.insert(End::lost(rank, &member.host, Some(error)));
                tracing::warn!(cause = end.reason, "going on without a start-up connection");
            }
            other => return Err(End::lost(rank, &self.members[&rank].host, other.err())),
        }
        self.silent.clone().filter(|_| !self.shares.is_empty()).map_or(Ok(()), Err)
    }

    fn listen_to(&mut self, rank: usize, mut reader: OwnedReadHalf) {
        if self.members.contains_key(&rank) {
            self.incoming.spawn(async move {
                let message = Message::receive(&mut reader).await;
                (rank, reader, message)
            });
        }
    }

    /// Listens until every rank has joined, and no longer.
    async fn admit_all(&mut self) -> Result<(), End> {
        let Plan { root, start_timeout, size, secret, peer_timeout, .. } = self.plan;
        let cannot = |error: io::Error| {
            let remedy = match error.raw_os_error() {
                Some(libc::EMFILE) => "it needs a file for each rank, so raise `ulimit -n`",
                _ => "give RINGBELL_ROOT a free port above 1023",
            };
            End::failure(format!("rank 0 cannot listen at {root}: {error}; {remedy}"))
        };
        let listeners = match &self.plan.addresses[..] {
            [] => listen(root).map(|listener| vec![listener]),
            addresses => addresses.iter().map(|address| listen(&address.to_string())).collect(),
        };
        let listeners: Vec<_> = listeners.map_err(cannot)?;
        let (mut handshakes, mut queue) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        let (deadline, notice, mut noticed) = (sleep(*start_timeout), sleep(NOTICE_DELAY), false);
        tokio::pin!(deadline, notice);
        while let missing @ 1.. = size - 1 - self.members.len() {
            tokio::select! {
                // Accepted connections are served before new ones, which would evict them.
                biased;
                () = &mut deadline => return Err(End::failure(format!(
                    "{} did not join within {start_timeout:?}: start all {size} ranks with the same \
                     RINGBELL_ROOT and RINGBELL_SECRET, or raise RINGBELL_START_TIMEOUT",
                    self.missing()
                ))),
                () = &mut notice, if !noticed => {
                    noticed = true;
                    notify(&format!("rank 0 still waits at {root} for {}", self.missing()));
                }
                Some(Ok((rank, reader, message))) = self.incoming.join_next() => {
                    self.handle(rank, message).await?;
                    self.listen_to(rank, reader);
                }
                Some(handshake) = handshakes.join_next() => match handshake {
                    Ok(Ok((stream, Message::Join { rank, size, host }))) => {
                        self.admit(stream, rank, size, host).await;
                    }
                    _ => tracing::debug!("dropped a connection from outside the job"),
                },
                accepted = accept_any(&listeners) => {
                    queue.retain(|handshake| !handshake.is_finished());
                    let mut is_full = queue.len() >= missing + SPARE_HANDSHAKES;
                    match accepted {
                        Ok((stream, _)) => {
                            queue.push_back(handshakes.spawn(accept(stream, *secret, *peer_timeout)));
                        }
                        Err(error) if error.raw_os_error() != Some(libc::EMFILE) => {}
                        Err(error) if queue.is_empty() => return Err(cannot(error)),
                        Err(_) => is_full = true,
                    }
                    if is_full && let Some(oldest) = queue.pop_front() {
                        oldest.abort();
                    }
                    tokio::task::yield_now().await;
                }
            }
        }
        Ok(())
    }

    async fn admit(&mut self, stream: TcpStream, rank: usize, size: usize, theirs: String) {
        let (reader, mut writer) = stream.into_split();
        let ours = self.plan.size;
        let refusal = if size != ours || !(1..ours).contains(&rank) {
            format!("RINGBELL_SIZE is {size} for rank {rank} on {theirs}, but {ours} for rank 0")
        } else if let Some(Member { host, .. }) = self.members.get(&rank) {
            format!(
                "rank {rank} has joined already, from {host}: give the one on {theirs} a \
                 RINGBELL_RANK of its own"
            )
        } else {
            let _ = Message::Welcome { host: crate::base::host_name() }.send(&mut writer).await;
            self.members.insert(rank, Member { host: theirs, writer });
            return self.listen_to(rank, reader);
        };
        notify(&format!("rank 0 refused a rank: {refusal}"));
        let _ = Message::Refusal(refusal).send(&mut writer).await;
    }

    fn missing(&self) -> String {
        let present = self.members.keys().copied().chain([self.plan.size]);
        name_gaps(present)
    }

    /// Sends to every member. A write error is ignored, since that rank's reader reports the
    /// failure.
    async fn broadcast(&mut self, message: &Message) {
        let bytes = message.encode();
        for member in self.members.values_mut() {
            let _ = member.writer.write_all(&bytes).await;
        }
    }

    /// Notifies every member, and reads on until each has disconnected: closing with bytes unread
    /// would reset the connection, and could lose the notification.
    async fn broadcast_end(&mut self, end: &End) {
        self.broadcast(&Message::End(end.clone())).await;
        while let Some(Ok((rank, reader, message))) = self.incoming.join_next().await {
            if message.is_ok() {
                self.listen_to(rank, reader);
            }
        }
    }
}

async fn accept_any(listeners: &[TcpListener]) -> io::Result<(TcpStream, SocketAddr)> {
    let poll = |task: &mut Context| {
        listeners
            .iter()
            .map(|it| it.poll_accept(task))
            .find(Poll::is_ready)
            .unwrap_or(Poll::Pending)
    };
    std::future::poll_fn(poll).await
}

async fn accept(
    mut stream: TcpStream,
    secret: Secret,
    peer_timeout: Duration,
) -> io::Result<(TcpStream, Message)> {
    connection::configure(&stream, peer_timeout)?;
    let mut handshake = connection::handshake(secret);
    handshake.verify(&mut stream).await?;
    handshake.respond(&mut stream).await?;
    let message = Message::receive(&mut stream).await?;
    Ok((stream, message))
}

/// Listens at `root`. A host name is not resolved: it may not be known yet, or mean loopback here
/// and not to the others. For a name, and for an address behind NAT, this listens on every
/// interface.
fn listen(root: &str) -> io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if address.is_ipv6() {
            rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    let (name, port) = root.rsplit_once(':').unwrap_or_default();
    let port = port.parse().map_err(io::Error::other)?;
    if name.eq_ignore_ascii_case("localhost") {
        return bind((Ipv4Addr::LOCALHOST, port).into());
    }
    match root.parse().map(bind) {
        Ok(Err(error)) if error.kind() == ErrorKind::AddrNotAvailable => {}
        Ok(bound) => return bound,
        Err(_) => {}
    }
    bind((Ipv6Addr::UNSPECIFIED, port).into())
        .or_else(|_| bind((Ipv4Addr::UNSPECIFIED, port).into()))
}

/// Names the ranks above 0 that a rising sequence skips.
fn name_gaps(present: impl Iterator<Item = usize>) -> String {
    let (mut gaps, mut next, mut count) = (Vec::new(), 1, 0);
    for rank in present {
        match rank - next {
            0 => {}
            1 => gaps.push(next.to_string()),
            _ => gaps.push(format!("{next}-{}", rank - 1)),
        }
        (count, next) = (count + rank - next, rank + 1);
    }
    if gaps.len() > RANGES_NAMED {
        gaps.splice(RANGES_NAMED.., [format!("… ({count} in all)")]);
    }
    format!("{} {}", if count == 1 { "rank" } else { "ranks" }, gaps.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_ranks_are_named_briefly() {
        assert_eq!(name_gaps([1, 3].into_iter()), "rank 2");
        assert_eq!(name_gaps([2, 3, 1000].into_iter()), "ranks 1, 4-999");
        let odd = name_gaps((2..=1000).step_by(2));
        assert!(odd.starts_with("ranks 1, 3,") && odd.ends_with("39, … (500 in all)"), "{odd}");
    }
}
