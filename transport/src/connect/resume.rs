//! Finding a new stream for a [`Session`] whose own has fallen silent.

use std::io;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::sleep;

use super::codec::{Message, Purpose};
use super::exchange::receive_ready;
use super::session::Session;
use super::{Contact, Service, Socket};

const PAUSE: Duration = Duration::from_millis(500);

impl Service {
    /// On the side that connected: keeps the session on a stream that works, until it is dropped.
    pub(super) fn keep_resuming(&self, peer: usize, contact: Contact, id: u64, to: &Arc<Session>) {
        let service: Rc<Self> = self.this.upgrade().expect("it is borrowed");
        let (session, current, mut end) = (Arc::downgrade(to), to.watch(), to.watch());
        let resume = async move {
            loop {
                let patience = current.borrow().patience();
                if !patience.is_zero() {
                    sleep(patience).await;
                } else if let Err(error) = service.resume(peer, &contact, id, &session).await {
                    tracing::debug!(rank = peer, %error, "cannot move a silent control connection");
                    sleep(PAUSE).await;
                }
            }
        };
        tokio::task::spawn_local(async move {
            tokio::select! {
                biased;
                () = async { while end.changed().await.is_ok() {} } => {}
                _ = resume => {}
            }
        });
    }

    async fn resume(
        &self,
        peer: usize,
        contact: &Contact,
        id: u64,
        session: &Weak<Session>,
    ) -> io::Result<()> {
        let mut socket = self.connect_by_network(peer, contact).await?;
        socket.send(&Message::Hello(self.book().own_id, Purpose::Resume(id), None)).await?;
        receive_ready(&mut socket).await?;
        if let (Some(session), Some(new)) = (session.upgrade(), socket.session()) {
            tracing::warn!(rank = peer, "a silent control connection has moved");
            session.move_to(new).await;
        }
        Ok(())
    }

    /// On the side that accepted: lets the peer move the session later.
    pub(super) fn expect_resumption(&self, id: u64, session: &Arc<Session>) {
        let mut sessions = self.sessions.borrow_mut();
        if sessions.len() == sessions.capacity() {
            sessions.retain(|_, session| session.strong_count() > 0);
        }
        sessions.insert(id, Arc::downgrade(session));
    }

    pub(super) async fn accept_resumption(&self, id: u64, socket: Socket) {
        let session = self.sessions.borrow().get(&id).and_then(Weak::upgrade);
        if let (Some(session), Some(new)) = (session, socket.session())
            && socket.send(&Message::Ready).await.is_ok()
        {
            session.move_to(new).await;
        }
    }
}
