//! How every rank learns of a death, also of a rank that it never talked to, and of a revocation.
//!
//! The ranks that have not finished form a chain, each connected to its successor. A notice is
//! forwarded along it both ways, and two ranks that become adjacent exchange all that they know.
//!
//! A rank that finishes first has its predecessor take over its successor. From then on it takes
//! over nobody, so adjacent ranks that finish at once leave in order. The predecessor of a rank that
//! dies takes over the next one that answers, and reports those in between as dead.

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::launch::Launcher;
use super::notices::{FOLLOW, Next, Notice};
use crate::base::Revocation;
use crate::connect::codec::{self, Purpose};
use crate::connect::{Contact, Event, Loss, Service, Socket};
use crate::protocol::Announcement;

/// A rank that is next to this one in the chain.
type Adjacent = (usize, Socket);

/// What the chain gets from the rest of this rank.
pub(super) enum Input {
    Predecessor(Adjacent),
    Successor(Adjacent, Contact),
    Announcement(Announcement),
}

struct Chain {
    service: Rc<Service>,
    launcher: Arc<Launcher>,
    keep_going: bool,
    predecessor: Option<Adjacent>,
    successor: Option<Adjacent>,
    /// Where the chain goes on after this rank, and after the successor.
    next: Next,
    after_next: Next,
    leaving: bool,
    dead: BTreeMap<usize, Loss>,
    /// By their contexts.
    revoked: BTreeMap<(Vec<u64>, i32), Revocation>,
}

/// Becomes the predecessor of `rank`.
pub(super) async fn follow(service: &Service, rank: usize, contact: Contact) -> io::Result<Input> {
    let mut socket = service.open_socket(rank, &contact, Purpose::Extension(FOLLOW)).await?;
    match socket.receive().await? {
        Notice::Ready => Ok(Input::Successor((rank, socket), contact)),
        _ => Err(codec::unexpected()),
    }
}

/// Ends once this rank has left the chain.
pub(super) async fn run(
    service: Rc<Service>,
    launcher: Arc<Launcher>,
    keep_going: bool,
    inputs: UnboundedReceiver<Input>,
) {
    let (predecessor, successor, after_next, leaving, dead, revoked) = Default::default();
    let mut chain = Chain {
        next: Some((service.book().own_id + 1, None)),
        service: service.clone(),
        launcher,
        keep_going,
        predecessor,
        successor,
        after_next,
        leaving,
        dead,
        revoked,
    };
    tokio::select! {
        () = chain.run(inputs) => {}
        () = service.abandoned() => {}
    }
    [chain.predecessor, chain.successor]
        .into_iter()
        .flatten()
        .for_each(|(_, socket)| socket.close());
}

async fn receive(from: &mut Option<Adjacent>) -> io::Result<Notice> {
    match from {
        Some((_, socket)) => socket.receive().await,
        None => pending().await,
    }
}

/// A failure shows in the next `receive`.
async fn send(to: &Option<Adjacent>, notice: &Notice) {
    if let Some((_, socket)) = to {
        let _ = socket.send(notice).await;
    }
}

async fn release(adjacent: Option<Adjacent>) {
    if let Some((_, socket)) = adjacent {
        socket.close_with(&Notice::Finished).await;
    }
}

impl Chain {
    async fn run(&mut self, mut inputs: UnboundedReceiver<Input>) {
        while !self.leaving || self.predecessor.is_some() {
            tokio::select! {
                biased;
                Some(input) = inputs.recv() => self.take(input).await,
                notice = receive(&mut self.predecessor) => {
                    self.handle(|chain| &mut chain.predecessor, notice).await;
                }
                notice = receive(&mut self.successor) => self.hear_successor(notice).await,
                () = self.service.stopped(), if !self.leaving => {
                    if !self.service.has_finished() {
                        return;
                    }
                    self.leaving = true;
                    self.tell_predecessor().await;
                }
            }
        }
        release(self.successor.take()).await;
    }

    async fn take(&mut self, input: Input) {
        match input {
            Input::Predecessor(adjacent) => {
                let former = self.predecessor.replace(adjacent);
                send(&self.predecessor, &Notice::Ready).await;
                self.send_all_known(&self.predecessor).await;
                self.tell_predecessor().await;
                release(former).await;
            }
            Input::Successor((rank, socket), contact) => {
                self.successor = Some((rank, socket));
                (self.next, self.after_next) =
                    (Some((rank, Some(contact))), Some((rank + 1, None)));
                self.send_all_known(&self.successor).await;
                self.tell_predecessor().await;
            }
            Input::Announcement(Announcement::Died(rank, cause)) => {
                self.forward_death(rank, self.service.loss(rank, &io::Error::other(cause))).await
            }
            Input::Announcement(Announcement::Revoked(revocation)) => {
                self.forward_revocation(revocation).await
            }
        }
    }

    async fn send_all_known(&self, to: &Option<Adjacent>) {
        for (&rank, loss) in &self.dead {
            send(to, &Notice::Died(rank, loss.clone())).await;
        }
        for revocation in self.revoked.values() {
            send(to, &Notice::Revoked(revocation.clone())).await;
        }
    }

    /// Says whom the predecessor is to take over: now if this rank is leaving, and else if it dies.
    async fn tell_predecessor(&self) {
        let notice = if self.leaving { Notice::Leaving } else { Notice::Next };
        send(&self.predecessor, &notice(self.next.clone())).await;
    }

    async fn hear_successor(&mut self, notice: io::Result<Notice>) {
        match notice {
            Ok(Notice::Next(next)) => self.after_next = next,
            Ok(Notice::Leaving(next)) if self.leaving => self.after_next = next,
            Ok(Notice::Leaving(next)) => {
                let leaver = self.successor.take();
                self.take_over(next).await;
                release(leaver).await;
            }
            notice => {
                let has_died = self.handle(|chain| &mut chain.successor, notice).await;
                if has_died && !self.leaving {
                    self.take_over(self.after_next.clone()).await;
                }
            }
        }
    }

    /// Follows the first rank from `next` on that answers.
    async fn take_over(&mut self, next: Next) {
        let service = self.service.clone();
        self.next = next;
        while let Some((rank, contact)) = self.next.clone()
            && service.is_other_member(rank)
        {
            if !self.dead.contains_key(&rank) {
                // A rank that is finishing has left its launcher. Its predecessor goes on from here.
                let Ok(contact) = contact.map_or_else(|| service.book().contact(rank), Ok) else {
                    break;
                };
                match follow(&service, rank, contact).await {
                    Ok(successor) => return self.take(successor).await,
                    Err(error) => self.forward_death(rank, service.loss(rank, &error)).await,
                }
            }
            self.next = Some((rank + 1, None));
        }
        self.tell_predecessor().await;
    }

    /// Returns whether the rank on that side has died.
    async fn handle(
        &mut self,
        side: fn(&mut Self) -> &mut Option<Adjacent>,
        notice: io::Result<Notice>,
    ) -> bool {
        match notice {
            Ok(Notice::Died(rank, loss)) => self.forward_death(rank, loss).await,
            Ok(Notice::Revoked(revocation)) => self.forward_revocation(revocation).await,
            Ok(Notice::Finished) => *side(self) = None,
            other => {
                let (rank, _) = side(self).take().expect("it was heard");
                let error = other.err().unwrap_or_else(codec::unexpected);
                self.forward_death(rank, self.service.loss(rank, &error)).await;
                return true;
            }
        }
        false
    }

    async fn send_both_ways(&self, notice: Notice) {
        send(&self.predecessor, &notice).await;
        send(&self.successor, &notice).await;
    }

    /// Tells the others before this rank can fail in turn, so that their errors name the root cause.
    async fn forward_death(&mut self, rank: usize, loss: Loss) {
        let is_other = self.service.is_other_member(rank);
        let is_own = self.keep_going && rank == self.service.book().own_id;
        if !(is_other || is_own) || self.dead.insert(rank, loss.clone()).is_some() {
            return;
        }
        self.send_both_ways(Notice::Died(rank, loss.clone())).await;
        if is_own {
            // The survivors must agree on who is left, so a rank that one has given up stays out.
            let cause = format!("another rank has declared this rank failed: {}", loss.cause);
            return self.service.post(Event::Fatal(cause));
        }
        self.service.note_loss(rank, &loss);
        if !self.keep_going {
            self.launcher.on_peer_failed(rank, &loss.cause);
        }
        self.service.report_death(rank, loss.cause);
    }

    async fn forward_revocation(&mut self, revocation: Revocation) {
        let key = (revocation.contexts.clone(), revocation.last_tag);
        let known = self.revoked.get(&key);
        if known.is_none_or(|known| revocation.first_tag < known.first_tag) {
            self.revoked.insert(key, revocation.clone());
            self.send_both_ways(Notice::Revoked(revocation.clone())).await;
            self.service.post(Event::Revoked(revocation));
        }
    }
}
