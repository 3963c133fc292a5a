//! The service thread.
//!
//! A rank makes its half of a wire once per peer, whoever calls first, and every call between the
//! two carries the same halves. So when both call at once, neither has to give way: the first call
//! to get through opens the wire, and the other changes nothing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;

use rustix::net::{Shutdown, shutdown};
use tokio::io::unix::AsyncFd;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, LocalSet};

use super::codec::{self, Message};
use super::{Contact, Departure, Dial, Event, Lifeline, Listener, Shared};
use crate::link::{Half, Neighbour, Offer, Wire};
use crate::startup::VERSION;

struct Pair {
    offer: Offer,
    /// Becomes `wire`, which then goes to the engine with the lifeline.
    half: Option<Half>,
    wire: Option<Wire>,
    lifeline: Option<Lifeline>,
    hung_up: watch::Receiver<()>,
    gone: Arc<AtomicBool>,
}

struct Service {
    rank: usize,
    size: usize,
    secret: [u8; 16],
    shared: Arc<Shared>,
    pairs: RefCell<HashMap<usize, Pair>>,
    stopping: watch::Receiver<()>,
}

pub(super) fn spawn(
    rank: usize,
    size: usize,
    listener: Listener,
    shared: Arc<Shared>,
    dials: mpsc::UnboundedReceiver<Dial>,
) -> io::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (socket, secret) = {
        let _inside = runtime.enter();
        (UnixListener::from_std(listener.socket)?, listener.contact.secret)
    };
    std::thread::Builder::new().name("ringbell".into()).spawn(move || {
        // Signals are for the application's threads.
        let _ = nix::sys::signal::SigSet::all().thread_block();
        let (stop, stopping) = watch::channel(());
        let service =
            Rc::new(Service { rank, size, secret, shared, pairs: RefCell::default(), stopping });
        LocalSet::new().block_on(&runtime, service.run(socket, dials, stop));
    })
}

impl Service {
    async fn run(
        self: Rc<Self>,
        socket: UnixListener,
        mut dials: mpsc::UnboundedReceiver<Dial>,
        stop: watch::Sender<()>,
    ) {
        let mut calls = JoinSet::new();
        calls.spawn_local(self.clone().watch_device());
        let mut listening = true;
        loop {
            tokio::select! {
                dial = dials.recv() => match dial {
                    Some(dial) => _ = calls.spawn_local(self.clone().call(dial)),
                    None => break,
                },
                accepted = socket.accept(), if listening => match accepted {
                    Ok((stream, _)) => _ = calls.spawn_local(self.clone().answer(stream)),
                    Err(error) => {
                        listening = false;
                        self.shared.post(Event::Failed(explain(&error)));
                    }
                },
                Some(_) = calls.join_next() => {}
            }
        }
        // Closing would not do: a forked child may have the socket too.
        let _ = shutdown(&socket, Shutdown::Both);
        while let Ok(waiting) = rustix::net::accept(&socket) {
            drop(waiting);
        }
        drop(stop);
        while calls.join_next().await.is_some() {}
    }

    async fn stopped(&self) {
        let _ = self.stopping.clone().changed().await;
    }

    async fn watch_device(self: Rc<Self>) {
        let Some(device) = self.shared.links.device() else {
            return;
        };
        let watch = async {
            // SAFETY: the descriptor is the device's, which outlives this block.
            #[allow(unsafe_code)]
            let events = unsafe {
                AsyncFd::register_with_interest(device.event_fd(), tokio::io::Interest::READABLE)?
            };
            loop {
                events.readable().await?.clear_ready();
                while let Some(fault) = device.next_fault() {
                    self.shared.post(match fault.label {
                        Some(rank) => Event::Closed(rank, Departure::Died(fault.cause)),
                        None => Event::Failed(fault.cause),
                    });
                }
            }
        };
        tokio::select! {
            () = self.stopped() => {}
            Err::<(), io::Error>(error) = watch => self.shared.post(Event::Failed(explain(&error))),
        }
    }

    async fn call(self: Rc<Self>, dial: Dial) {
        let rank = dial.rank;
        let outcome = self.introduce(rank, &dial.contact).await;
        self.hand_over(rank);
        match outcome {
            Ok(stream) => {
                drop(dial);
                self.watch(rank, stream).await;
            }
            Err(error) => self.report_failure(rank, &error),
        }
    }

    async fn introduce(&self, rank: usize, contact: &Contact) -> io::Result<UnixStream> {
        let stream = std::os::unix::net::UnixStream::connect_addr(&contact.address()?)?;
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream)?;
        let hello = Message::Hello {
            version: VERSION.into(),
            secret: contact.secret,
            rank: self.rank,
            offer: self.offer(rank)?,
        };
        codec::send(&mut stream, &hello).await?;
        codec::send_descriptor(&stream, self.shared.links.segment.file()).await?;
        match codec::receive(&mut stream).await? {
            Message::Welcome(offer) => self.connect(rank, &offer, &stream).await?,
            Message::Refusal(cause) => return Err(io::Error::other(cause)),
            _ => return Err(ErrorKind::InvalidData.into()),
        }
        codec::send(&mut stream, &Message::Ready).await?;
        Ok(stream)
    }

    async fn answer(self: Rc<Self>, mut stream: UnixStream) {
        let hello = tokio::select! {
            hello = codec::receive(&mut stream) => hello,
            () = self.stopped() => return,
        };
        let Ok(Message::Hello { version, secret, rank, offer }) = hello else {
            return;
        };
        if secret != self.secret || version != VERSION || rank >= self.size || rank == self.rank {
            return tracing::warn!("dropped a call from outside the job");
        }
        let outcome = self.welcome(rank, &offer, &mut stream).await;
        self.hand_over(rank);
        match outcome {
            Ok(()) => self.watch(rank, stream).await,
            Err(error) => {
                let _ = codec::send(&mut stream, &Message::Refusal(explain(&error))).await;
                self.report_failure(rank, &error);
            }
        }
    }

    async fn welcome(
        &self,
        rank: usize,
        theirs: &Offer,
        stream: &mut UnixStream,
    ) -> io::Result<()> {
        self.connect(rank, theirs, stream).await?;
        codec::send(stream, &Message::Welcome(self.offer(rank)?)).await?;
        codec::send_descriptor(stream, self.shared.links.segment.file()).await?;
        match codec::receive(stream).await? {
            Message::Ready => Ok(()),
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    /// Our half for this peer, which is made on first use.
    fn offer(&self, rank: usize) -> io::Result<Offer> {
        let mut pairs = self.pairs.borrow_mut();
        let pair = match pairs.entry(rank) {
            Entry::Occupied(pair) => pair.into_mut(),
            Entry::Vacant(pair) => {
                let (half, offer) = self.shared.links.half(rank).map_err(io::Error::other)?;
                let (lifeline, hung_up) = watch::channel(());
                pair.insert(Pair {
                    offer,
                    half: Some(half),
                    wire: None,
                    lifeline: Some(lifeline),
                    hung_up,
                    gone: Arc::default(),
                })
            }
        };
        Ok(pair.offer.clone())
    }

    async fn connect(&self, rank: usize, theirs: &Offer, stream: &UnixStream) -> io::Result<()> {
        let segment = codec::receive_descriptor(stream).await?;
        let process = stream.peer_cred()?.pid().unwrap_or_default();
        self.offer(rank)?;
        if let Some(pair) = self.pairs.borrow_mut().get_mut(&rank)
            && let Some(half) = pair.half.take()
        {
            let peer = Neighbour { process, segment, gone: pair.gone.clone() };
            pair.wire =
                Some(self.shared.links.connect(half, theirs, peer).map_err(io::Error::other)?);
        }
        Ok(())
    }

    /// Also after a failed call: by another, the peer may have sent its messages and left.
    fn hand_over(&self, rank: usize) {
        if let Some(pair) = self.pairs.borrow_mut().get_mut(&rank)
            && let Some(wire) = pair.wire.take()
            && let Some(lifeline) = pair.lifeline.take()
        {
            self.shared.post(Event::Opened(rank, Box::new(wire), lifeline));
        }
    }

    /// Whether a rank that does not answer has finished or died, only the launcher knows; if it
    /// died, the launcher ends the job.
    fn report_failure(&self, rank: usize, error: &io::Error) {
        use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof => {
                self.report_hang_up(rank, Departure::Finished)
            }
            _ => self.shared.post(Event::Closed(rank, Departure::Died(explain(error)))),
        }
    }

    fn report_hang_up(&self, rank: usize, departure: Departure) {
        if let Some(pair) = self.pairs.borrow().get(&rank) {
            pair.gone.store(true, Release);
        }
        self.shared.post(Event::Closed(rank, departure));
    }

    /// Keeps the connection until one side leaves.
    async fn watch(&self, rank: usize, mut stream: UnixStream) {
        let mut hung_up = self.pairs.borrow()[&rank].hung_up.clone();
        tokio::select! {
            last_word = codec::receive(&mut stream) => {
                return self.report_hang_up(rank, match last_word {
                    Ok(Message::Finished) => Departure::Finished,
                    _ => Departure::Died("it failed, or exited without finishing".into()),
                });
            }
            _ = hung_up.changed() => {}
            () = self.stopped() => {}
        }
        if self.shared.finished.load(Acquire) {
            let _ = codec::send(&mut stream, &Message::Finished).await;
        }
        let _ = shutdown(&stream, Shutdown::Both);
    }
}

fn explain(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EMFILE) => {
            "too many open files: each peer takes three, so raise `ulimit -n`".into()
        }
        _ => error.to_string(),
    }
}
