//! The side that listens.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::{JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::{Hello, Message, Opened, Origin, OriginEvent, receive, resolve, start_probes};
use crate::base::Error;
use crate::connect::acceptor::{Acceptor, Admits};
use crate::connect::address::Name;
use crate::connect::{Event, Listener, Service, Socket, VERSION, codec, explain};

/// Connections wait in the kernel's queue for this long when there is no descriptor for them.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a client has to take its refusal.
const LONGEST_REFUSAL: Duration = Duration::from_secs(1);

struct Port {
    service: Rc<Service>,
    origin: u64,
    name: Name,
    /// By token, for the connections that are being opened.
    second_sockets: RefCell<HashMap<u64, Option<Socket>>>,
}

impl Service {
    /// Ends only if it cannot begin.
    pub(super) async fn listen(self: &Rc<Self>, origin: &Origin) -> Result<(), Error> {
        let bind = async {
            let mut listener = Listener::bind()?;
            let mut bound = Vec::new();
            for address in origin.address.split(',') {
                bound.push(listener.bind_to(&resolve(address).await?[..]));
            }
            // A new IPv6 address cannot be bound for a moment.
            bound.into_iter().reduce(Result::or).transpose()?;
            let address = listener.contact.addresses.clone();
            let (name, limit) = (listener.contact.name, self.shared.links.settings.peer_timeout);
            Ok((address, name, Acceptor::new(listener, origin.secret, limit, Admits::Anyone)?))
        };
        let (address, name, mut acceptor) = bind.await.map_err(|error: io::Error| {
            Error::Connection(format!("cannot listen at {:?}: {}", origin.address, explain(&error)))
        })?;
        self.shared.post(Event::Origin(origin.number, OriginEvent::Listening(address)));
        let (service, second_sockets) = (self.clone(), RefCell::default());
        let port = Rc::new(Port { service, origin: origin.number, name, second_sockets });
        let mut opening = JoinSet::new();
        loop {
            tokio::select! {
                incoming = acceptor.next() => match incoming {
                    Ok((hello, socket)) => _ = opening.spawn_local(port.clone().serve(hello, socket)),
                    Err(error) => {
                        tracing::warn!(cause = explain(&error), "cannot accept a peer");
                        sleep(PAUSE).await;
                    }
                },
                Some(_) = opening.join_next() => {}
            }
        }
    }
}

impl Port {
    async fn serve(self: Rc<Self>, hello: Hello, mut socket: Socket) {
        let version = match hello {
            Hello::First { version } => version,
            Hello::Second { token } => return self.keep_second_socket(token, socket).await,
        };
        let Ok(token) = getrandom::u64() else { return };
        self.second_sockets.borrow_mut().insert(token, None);
        let limit = self.service.shared.links.settings.peer_timeout;
        let outcome = timeout(limit, self.open(&version, token, &mut socket)).await;
        self.second_sockets.borrow_mut().remove(&token);
        match outcome.unwrap_or_else(|late| Err(late.into())) {
            Ok(with_socket) => {
                spawn_local(self.service.clone().hand_over(self.origin, with_socket(socket)));
            }
            Err(error) => {
                let cause = explain(&error);
                tracing::info!(cause, "a peer did not get connected");
                let _ = timeout(LONGEST_REFUSAL, socket.close_with(&Message::Reject(cause))).await;
            }
        }
    }

    async fn keep_second_socket(&self, token: u64, socket: Socket) {
        // The send never waits on a fresh socket, so the client's `Open` cannot overtake.
        let is_expected = self.second_sockets.borrow().contains_key(&token);
        if is_expected && socket.send(&Message::Ready).await.is_ok() {
            self.second_sockets.borrow_mut().entry(token).and_modify(|it| *it = Some(socket));
        }
    }

    async fn open(
        &self,
        version: &str,
        token: u64,
        socket: &mut Socket,
    ) -> io::Result<impl FnOnce(Socket) -> Opened + use<>> {
        if version != VERSION {
            return Err(io::Error::other(format!(
                "it runs ringbell {VERSION}, and its peers must too"
            )));
        }
        let (service, links) = (&self.service, &self.service.shared.links);
        let (lease, allowed) =
            (service.lease(socket.peer_address()?.to_string())?, links.candidates());
        socket.send(&Message::Welcome { name: self.name, token, links: allowed.clone() }).await?;
        let mut message = receive(socket).await?;
        if let Message::Probes(theirs) = message {
            let started =
                async { start_probes(links.probes().map_err(io::Error::other)?, theirs).await };
            // Without any, the client goes on to the next link.
            let probes = started.await.unwrap_or_default();
            socket.send(&Message::Probes(probes.addresses())).await?;
            message = receive(socket).await?;
        }
        let Message::Open(link, theirs) = message else { return Err(codec::unexpected()) };
        if !allowed.contains(&link) {
            return Err(codec::unexpected());
        }
        let second = self.second_sockets.borrow_mut().remove(&token).flatten();
        let second = service.attach(link, second).await?;
        let (local, ours) =
            links.local_side_on(link, lease.id, Some(&theirs)).map_err(io::Error::other)?;
        let connection =
            links.connect(local, &theirs, second.attachment).map_err(io::Error::other)?;
        socket.send(&Message::Accept(ours)).await?;
        let Message::Ready = receive(socket).await? else { return Err(codec::unexpected()) };
        let (control, gone) = (second.control, second.gone);
        Ok(move |first| Opened { lease, connection, control: control.unwrap_or(first), gone })
    }
}
