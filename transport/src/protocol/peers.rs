//! The channels of a rank: opened on first use, and closed for good by a fault.

use std::time::{Duration, Instant};

use super::channel::Channel;
use super::requests::Stage;
use super::{BlockedOn, Worker};
use crate::base::{Error, Result, pause_point};
use crate::connect::{Departure, Event, Lifeline};
use crate::link::{Connection, Link};

enum Peer {
    Unopened,
    Open(Box<Channel>),
    Finished,
    Dead(Box<Error>),
}

pub(super) struct Peers {
    by_rank: Vec<Peer>,
    pub(super) open: Vec<usize>,
    /// Those of `open` that are polled on every turn.
    pub(super) hot: Vec<usize>,
    /// Those of `open` that talk by tcp.
    pub(super) streams: Vec<usize>,
    pub(super) turns: usize,
}

impl Peers {
    pub(super) fn new(size: usize) -> Self {
        let by_rank = std::iter::repeat_with(|| Peer::Unopened).take(size).collect();
        Self { by_rank, open: Vec::new(), hot: Vec::new(), streams: Vec::new(), turns: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.by_rank.len()
    }

    #[inline]
    pub(super) fn channel(&mut self, rank: usize) -> Option<&mut Channel> {
        if let Peer::Open(channel) = &mut self.by_rank[rank] { Some(channel) } else { None }
    }

    pub(super) fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.open.iter().filter_map(|&rank| {
            if let Peer::Open(channel) = &self.by_rank[rank] { Some(&**channel) } else { None }
        })
    }

    /// The channel, which is from now on polled on every turn.
    #[inline(always)]
    pub(super) fn warm(&mut self, rank: usize) -> Option<&mut Channel> {
        let Peer::Open(channel) = &mut self.by_rank[rank] else {
            return None;
        };
        if !channel.hot {
            channel.hot = true;
            self.hot.push(rank);
        }
        Some(channel)
    }

    #[inline(always)]
    pub(super) fn is_hot(&self, rank: usize) -> bool {
        matches!(self.by_rank.get(rank), Some(Peer::Open(channel)) if channel.hot)
    }

    /// Leaves to the rotation those channels that have been quiet since the last call.
    pub(super) fn cool(&mut self, needed: impl Fn(usize) -> bool) {
        self.hot.retain(|&rank| {
            let Peer::Open(channel) = &mut self.by_rank[rank] else {
                return false;
            };
            channel.hot = std::mem::take(&mut channel.used_lately)
                || needed(rank)
                || !channel.backlog.is_empty();
            channel.hot
        });
    }

    #[inline]
    pub(super) fn has_finished(&self, rank: usize) -> bool {
        match &self.by_rank[rank] {
            Peer::Open(channel) => channel.peer_finished,
            peer => matches!(peer, Peer::Finished),
        }
    }

    pub(super) fn death(&self, rank: usize) -> Option<&Error> {
        if let Peer::Dead(error) = &self.by_rank[rank] { Some(error) } else { None }
    }

    pub(super) fn close_all(&mut self) -> impl Iterator<Item = Box<Channel>> {
        self.hot.clear();
        self.streams.clear();
        self.open.drain(..).filter_map(|rank| {
            match std::mem::replace(&mut self.by_rank[rank], Peer::Finished) {
                Peer::Open(channel) => Some(channel),
                _ => None,
            }
        })
    }

    fn is_gone(&self, rank: usize) -> bool {
        matches!(self.by_rank[rank], Peer::Finished | Peer::Dead(_))
    }
}

impl Worker {
    /// Opens the channel if it never was. This waits for the peer's service thread alone.
    #[inline]
    pub(super) fn open(&mut self, rank: usize) {
        if matches!(self.peers.by_rank[rank], Peer::Unopened) && rank != self.core.rank {
            self.dial(rank);
        }
    }

    #[cold]
    fn dial(&mut self, rank: usize) {
        self.take_events();
        if let (Peer::Unopened, Some(control)) = (&self.peers.by_rank[rank], &self.control) {
            self.waits.sign.during(BlockedOn::Opening(rank), || control.dial(rank));
            pause_point();
            self.take_events();
        }
    }

    /// If not, makes sure of a channel to a rank that is still there, so that we hear when it goes.
    #[cold]
    pub(crate) fn is_last_in_the_job(&mut self) -> bool {
        /// Calling a thousand ranks takes long, and the rings wait meanwhile. The next time goes on.
        const LONGEST_SEARCH: Duration = Duration::from_millis(50);
        let (me, size, start) = (self.core.rank, self.peers.len(), Instant::now());
        size > 1
            && self.peers.channels().all(|channel| channel.peer_finished)
            && (1..size).map(|step| (me + step) % size).all(|rank| {
                (self.peers.is_gone(rank) || start.elapsed() < LONGEST_SEARCH)
                    && self.check(rank).is_err()
            })
    }

    /// Opens the channel, and fails once the peer has finished or is dead.
    pub fn check(&mut self, peer: usize) -> Result<()> {
        self.check_in(0, peer)
    }

    /// Like [`Worker::check`], and returns whether the connection is open yet.
    pub fn is_connected(&mut self, peer: usize) -> Result<bool> {
        self.check(peer).map(|()| true)
    }

    /// [`Worker::check`], with an error that fits a message in this context.
    pub fn check_in(&mut self, context: u64, peer: usize) -> Result<()> {
        self.validate(Some(peer), None)?;
        self.waits.note_rank(peer);
        self.open(peer);
        // An event may have closed the engine.
        self.validate(None, None)?;
        match self.peers.death(peer) {
            Some(error) => Err(error.clone()),
            None if self.peers.has_finished(peer) => Err(self.core.finished(peer, context)),
            None => Ok(()),
        }
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        self.control.as_ref().is_some_and(|control| control.has_events())
    }

    /// Acts on what the service thread has to tell, and returns whether there was anything.
    #[inline]
    pub(super) fn take_events(&mut self) -> bool {
        let any = self.has_events();
        if any {
            self.take_each_event();
        }
        any
    }

    #[cold]
    fn take_each_event(&mut self) {
        for event in self.control.as_ref().map(|control| control.events()).unwrap_or_default() {
            match event {
                Event::Opened(rank, connection, lifeline) => {
                    self.adopt(rank, *connection, Some(lifeline))
                }
                Event::Closed(rank, departure) => self.lose(rank, departure),
                Event::Died(rank, cause) => self.mourn(rank, cause),
                Event::Failed(cause) => self.abandon(&cause),
            }
        }
    }

    pub(super) fn adopt(
        &mut self,
        rank: usize,
        connection: Connection,
        lifeline: Option<Lifeline>,
    ) {
        if matches!(self.peers.by_rank[rank], Peer::Unopened) {
            tracing::debug!(rank, thresholds = ?connection.thresholds, "channel open");
            if matches!(connection.link, Link::Tcp(_)) {
                self.peers.streams.push(rank);
            }
            let mut channel = Channel::new(rank, connection, lifeline, &self.core.links);
            channel.report_failure(&mut self.core);
            self.peers.by_rank[rank] = Peer::Open(channel);
            self.peers.open.push(rank);
            self.peers.warm(rank);
        }
    }

    /// Closes a channel, after taking what the peer sent before it went.
    #[cold]
    pub(super) fn lose(&mut self, rank: usize, mut departure: Departure) {
        if self.take_last_frames(rank) {
            departure = Departure::Finished;
        }
        pause_point();
        self.close_channel(rank, departure);
    }

    /// Like [`Worker::lose`], but also for a peer that was taken to have finished.
    fn mourn(&mut self, rank: usize, cause: String) {
        self.take_last_frames(rank);
        if matches!(self.peers.by_rank[rank], Peer::Finished) {
            self.peers.by_rank[rank] = Peer::Unopened;
        }
        self.close_channel(rank, Departure::Died(cause));
    }

    /// Returns whether the peer has said goodbye.
    pub(super) fn take_last_frames(&mut self, rank: usize) -> bool {
        let Some(channel) = self.peers.channel(rank) else {
            return false;
        };
        loop {
            while channel.connection.rings.has_frame() && channel.take_frame(&mut self.core).is_ok()
            {
            }
            if !channel.connection.fill() {
                return channel.peer_finished;
            }
        }
    }

    pub(super) fn close_channel(&mut self, rank: usize, departure: Departure) {
        if self.peers.is_gone(rank) {
            return;
        }
        self.spread_failure();
        let death = match departure {
            Departure::Finished => None,
            Departure::Died(cause) => {
                tracing::warn!(rank, cause, "peer lost");
                self.on_peer_failed(rank, &cause);
                let is_consequence =
                    self.peers.channel(rank).is_some_and(|it| it.peer_knows_failure);
                let error = self.core.lost(rank, &cause, is_consequence);
                self.casualty.get_or_insert_with(|| error.clone());
                Some(error)
            }
        };
        let died = death.is_some();
        let fate = death.clone().map_or(Peer::Finished, |error| Peer::Dead(error.into()));
        if let Peer::Open(mut channel) = std::mem::replace(&mut self.peers.by_rank[rank], fate) {
            self.core.unread.extend(channel.take_unread());
            self.core.counters.add(&channel.connection.counters());
            self.peers.open.retain(|&open| open != rank);
            self.peers.hot.retain(|&hot| hot != rank);
            self.peers.streams.retain(|&stream| stream != rank);
            self.waits.sign.during(BlockedOn::Closing(rank), || drop(channel));
        }
        // At the end of a job every peer leaves, and few of them leave a request behind.
        if died || self.core.requests.involve(rank) {
            let lost = self.core.requests.select(|entry| match entry.stage {
                Stage::Posted => died && entry.peer.is_none_or(|peer| peer == rank),
                _ => entry.peer == Some(rank),
            });
            for request in lost {
                match &death {
                    Some(error) => self.core.fail(request, error.clone()),
                    None => self.core.end_for_finished_peer(request, rank),
                }
            }
            self.core.requests.alert(|entry| entry.peer == Some(rank));
        }
        self.core.requests.tasks.wake_all();
        self.wake_own_threads();
    }
}
