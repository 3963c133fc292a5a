//! How every rank hears of a death, also of a rank that it never talked to: a wildcard receive may
//! be waiting for that one, and not every launcher ends the job.
//!
//! The ranks that have not finished form a chain, in which each keeps a connection to the next.
//! Word of a death runs along it both ways. A rank that finishes first has the one before it take
//! over the one after it. From then on it takes over nobody, so of neighbours that finish at once,
//! the first goes first.

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::rc::Rc;

use tokio::sync::mpsc;

use super::codec::{self, Death, Message, Purpose};
use super::reach::Route;
use super::service::Service;
use super::socket::Socket;
use super::{Contact, Event};

pub(super) enum Link {
    Before(Member),
    After(Member, Contact),
}

pub(super) struct Member {
    pub(super) rank: usize,
    pub(super) connection: Socket,
}

struct Chain {
    service: Rc<Service>,
    before: Option<Member>,
    after: Option<Member>,
    contact_after: Contact,
    leaving: bool,
    dead: BTreeMap<usize, Death>,
}

impl Service {
    /// Becomes the rank before this one.
    pub(super) async fn follow(&self, rank: usize, contact: Contact) -> io::Result<Link> {
        let mut connection = self.reach(rank, &contact, Purpose::Watch).await?;
        connection.receive_ready().await?;
        Ok(Link::After(Member { rank, connection }, contact))
    }

    /// Ends when this rank may go.
    pub(super) async fn keep_chain(self: Rc<Self>, links: mpsc::UnboundedReceiver<Link>) {
        let (before, after, contact_after, leaving, dead) = Default::default();
        let mut chain =
            Chain { service: self.clone(), before, after, contact_after, leaving, dead };
        let failed = async {
            self.stopped().await;
            if self.has_finished() {
                pending().await
            }
        };
        tokio::select! {
            () = chain.run(links) => {}
            () = failed => {}
        }
        for member in [chain.before, chain.after].into_iter().flatten() {
            member.connection.hang_up();
        }
    }
}

async fn listen_to(member: &mut Option<Member>) -> io::Result<Message> {
    match member {
        Some(member) => member.connection.receive().await,
        None => pending().await,
    }
}

/// A failure shows when the member is next listened to.
async fn tell(member: &Option<Member>, message: &Message) {
    if let Some(member) = member {
        let _ = member.connection.send(message).await;
    }
}

async fn release(member: Option<Member>) {
    if let Some(member) = member {
        member.connection.part(&Message::Finished).await;
    }
}

impl Chain {
    async fn run(&mut self, mut links: mpsc::UnboundedReceiver<Link>) {
        let service = self.service.clone();
        while !self.leaving || self.before.is_some() {
            tokio::select! {
                biased;
                Some(link) = links.recv() => self.attach(link).await,
                word = listen_to(&mut self.before) => self.hear(|chain| &mut chain.before, word).await,
                word = listen_to(&mut self.after) => match word {
                    Ok(Message::Leaving(_)) if self.leaving => {}
                    Ok(Message::Leaving(next)) => self.take_over(next).await,
                    word => self.hear(|chain| &mut chain.after, word).await,
                },
                () = service.stopped(), if !self.leaving => {
                    if !service.has_finished() {
                        return;
                    }
                    self.leaving = true;
                    self.ask_to_leave().await;
                }
            }
        }
        release(self.after.take()).await;
    }

    async fn attach(&mut self, link: Link) {
        match link {
            Link::Before(member) => {
                let former = self.before.replace(member);
                tell(&self.before, &Message::Ready).await;
                self.catch_up(&self.before).await;
                if self.leaving {
                    self.ask_to_leave().await;
                }
                release(former).await;
            }
            Link::After(member, contact) => {
                (self.after, self.contact_after) = (Some(member), contact);
                self.catch_up(&self.after).await;
            }
        }
    }

    async fn catch_up(&self, member: &Option<Member>) {
        for death in self.dead.values() {
            tell(member, &Message::Died(death.clone())).await;
        }
    }

    async fn ask_to_leave(&self) {
        let next = self.after.as_ref().map(|next| (next.rank, self.contact_after.clone()));
        tell(&self.before, &Message::Leaving(next)).await;
    }

    async fn take_over(&mut self, next: Option<(usize, Contact)>) {
        let leaver = self.after.take();
        if let Some((rank, contact)) = next.filter(|(rank, _)| self.service.is_peer(*rank)) {
            match self.service.follow(rank, contact).await {
                Ok(link) => self.attach(link).await,
                Err(error) => self.spread(self.service.death(rank, &error)).await,
            }
        }
        release(leaver).await;
    }

    async fn hear(
        &mut self,
        side: fn(&mut Self) -> &mut Option<Member>,
        word: io::Result<Message>,
    ) {
        let error = match word {
            Ok(Message::Died(death)) => return self.spread(death).await,
            Ok(Message::Finished) => return *side(self) = None,
            Ok(_) => codec::unexpected(),
            Err(error) => error,
        };
        if let Some(Member { rank, .. }) = side(self).take() {
            self.spread(self.service.death(rank, &error)).await;
        }
    }

    /// The others hear of it before this rank can fail because of it, so they name the first cause.
    async fn spread(&mut self, death: Death) {
        if self.service.is_peer(death.rank) && self.dead.insert(death.rank, death.clone()).is_none()
        {
            for member in [&self.before, &self.after] {
                tell(member, &Message::Died(death.clone())).await;
            }
            let Death { rank, cause, with_machine } = death;
            if with_machine {
                self.service.note_route(rank, Route::Lost(cause.clone()));
            }
            self.service.shared.directory.mourn(rank, &cause);
            self.service.settle(rank, Event::Died(rank, cause));
        }
    }
}
