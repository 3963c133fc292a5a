//! The time of one round of messages, on one link and among ranks that use two.

use super::Cluster;
use ringbell_transport::LinkCosts;

/// Messages of one length on one link.
#[derive(Clone, Copy)]
pub(super) struct Message {
    /// A processor's time for each, at either end.
    pub overhead: f64,
    pub latency: f64,
    /// The extra trips of a rendezvous, or 0.
    pub handshake: f64,
    /// The adapter's time for each, with those of the ranks that use it at the same time.
    pub wire: f64,
    /// A processor's time for the bytes of each, at either end.
    pub copy: f64,
}

impl Message {
    pub fn new(link: &LinkCosts, bytes: f64, sharers: f64) -> Message {
        let is_eager = bytes <= link.eager_limit as f64;
        let trips = if is_eager { 0 } else { link.rendezvous_trips };
        Message {
            overhead: link.overhead,
            latency: link.latency,
            handshake: f64::from(trips) * (link.latency + 2.0 * link.overhead),
            wire: sharers * (link.gap + bytes * link.wire_per_byte),
            copy: if is_eager || !link.offloads { bytes * link.copy_per_byte } else { 0.0 },
        }
    }

    /// The time of its bytes. The adapter and the two processors work at once.
    pub fn transfer(self) -> f64 {
        self.wire.max(self.copy)
    }

    pub fn one_way(self) -> f64 {
        self.handshake + self.latency + 2.0 * self.overhead + self.transfer()
    }

    /// What each further message adds, where one rank sends or receives several at once.
    pub fn interval(self) -> f64 {
        self.overhead.max(self.transfer())
    }

    /// One rank sends `count`, or receives them.
    pub fn fan(self, count: usize) -> f64 {
        self.one_way() + (count - 1) as f64 * self.interval()
    }

    /// Every rank sends `count`, and receives as many.
    pub fn exchange(self, count: usize) -> f64 {
        let count = count as f64;
        let network = self.latency + self.transfer() + (count - 1.0) * self.wire.max(self.overhead);
        let busy = 2.0 * (count * self.copy).max((count - 1.0) * self.overhead);
        self.handshake + 2.0 * self.overhead + network.max(busy)
    }
}

/// The ranks that run one level of an algorithm.
#[derive(Clone, Copy)]
pub(super) struct Team {
    pub ranks: usize,
    pub machines: usize,
    pub per_machine: usize,
    pub in_runs: bool,
    links: [&'static LinkCosts; 2],
}

impl Team {
    pub fn new(cluster: Cluster) -> Team {
        let Cluster { ranks, machines, in_runs, links } = cluster;
        Team { ranks, machines, per_machine: cluster.per_machine(), in_runs, links }
    }

    pub fn inside(self, bytes: f64) -> Message {
        Message::new(self.links[usize::from(!self.in_runs)], bytes, 1.0)
    }

    pub fn between(self, bytes: f64, sharers: f64) -> Message {
        Message::new(self.links[1], bytes, sharers)
    }

    /// A message in one of several rounds, in which `sharers` ranks of each machine cross. They fall
    /// out of step, so that one's bytes pass while another's are on their way.
    pub fn staggered(self, bytes: f64, sharers: usize) -> Message {
        let (shared, own) = (self.between(bytes, sharers as f64), self.between(bytes, 1.0).wire);
        let rounds = f64::from(self.machines.ilog2().max(1));
        let hidden = (shared.latency + 2.0 * shared.overhead) * (rounds - 1.0) / rounds;
        Message { wire: own.max(shared.wire - hidden), ..shared }
    }

    /// A message from a machine's first rank to the rank `distance` ahead.
    pub fn message(self, distance: usize, bytes: f64) -> Message {
        let stays = self.machines == 1 || distance < self.per_machine;
        if stays { self.inside(bytes) } else { self.between(bytes, 1.0) }
    }

    /// Every rank sends to the rank `distance` ahead, and receives from as far behind.
    pub fn shift(self, distance: usize, bytes: f64) -> f64 {
        let leaving = if self.in_runs { distance.min(self.per_machine) } else { self.per_machine };
        let (inside, mut between) = (self.inside(bytes), self.staggered(bytes, leaving));
        if self.machines == 1 {
            return inside.exchange(1);
        }
        if leaving == self.per_machine {
            return between.exchange(1);
        }
        // No rank both sends and receives between machines, and few paths cross in every round.
        between.overhead = between.overhead.midpoint(inside.overhead);
        between.copy = between.copy.midpoint(inside.copy);
        if between.handshake == 0.0 {
            between.latency *= leaving as f64 / self.per_machine as f64;
        }
        between.exchange(1).max(inside.exchange(1))
    }

    /// Every rank exchanges with its partner in a butterfly.
    pub fn swap(self, distance: usize, bytes: f64) -> f64 {
        let stays = self.in_runs && self.per_machine.is_multiple_of(2 * distance);
        match stays || self.machines == 1 {
            true => self.inside(bytes).exchange(1),
            false if self.in_runs => {
                self.staggered(bytes, distance.min(self.per_machine)).exchange(1)
            }
            false => self.shift(distance, bytes),
        }
    }

    /// Every rank exchanges a block with every other, `batch` at a time.
    pub fn all_pairs(self, batch: usize, block: f64) -> f64 {
        let batches = |peers: usize, message: Message| {
            let rest =
                if peers.is_multiple_of(batch) { 0.0 } else { message.exchange(peers % batch) };
            (peers / batch) as f64 * message.exchange(batch) + rest
        };
        let near = self.per_machine - 1;
        batches(near, self.inside(block))
            + batches(self.ranks - 1 - near, self.between(block, self.per_machine as f64))
    }
}
