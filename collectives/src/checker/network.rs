//! Times the transfers of many ranks as discrete events, on links with given costs.
//!
//! A rank spends a link's overhead on each message, and copies one message's bytes at a time. A
//! machine's adapter moves one message at a time in each direction. Nothing else is contended.

use foldhash::HashMap;
use ringbell_transport::LinkCosts;
use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
};

/// A step of a schedule, with all that its time depends on.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Transfer(Transfer),
    Work(f32),
    Wait,
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    /// None for a rank that is left out, and which is taken to be always ready.
    pub peer: Option<u32>,
    pub sends: bool,
    /// Whether it goes between machines.
    pub crosses: bool,
    pub bytes: f32,
    /// The receiver's time to reduce it.
    pub reduce: f32,
}

#[derive(Default)]
struct Rank {
    next: usize,
    clock: f64,
    /// Transfers that have not met their peer's.
    unmatched: usize,
    is_waiting: bool,
    /// When each matched transfer of this round ends, and the work that it then needs.
    ends: Vec<(f64, f64)>,
    /// When its processor has copied all that it was given.
    copied: f64,
}

/// A transfer that waits for its peer's.
#[derive(Clone, Copy)]
struct Posted {
    transfer: Transfer,
    time: f64,
    /// For an eager send, when its last byte has arrived.
    arrived: f64,
}

pub(super) struct Network<'a> {
    links: [&'a LinkCosts; 2],
    per_machine: usize,
    ranks: Vec<Rank>,
    /// When each machine's adapter is free to receive, and to send.
    adapters: Vec<[f64; 2]>,
    /// By sender, receiver and link.
    posted: HashMap<(usize, usize, bool), VecDeque<Posted>>,
    /// By the bits of their clocks, which order like the clocks. Of equals the highest goes
    /// first, so that a root finds its children's transfers posted, and sets their order.
    runnable: BinaryHeap<(Reverse<u64>, usize)>,
}

/// Occupies a resource for `duration`, from `start` at the earliest. Returns when that ends.
fn occupy(free: &mut f64, start: f64, duration: f64) -> f64 {
    if duration == 0.0 {
        return start;
    }
    *free = free.max(start) + duration;
    *free
}

impl<'a> Network<'a> {
    /// When the last rank ends, if all begin at 0.
    pub fn time(links: [&'a LinkCosts; 2], per_machine: usize, programs: &[Vec<Action>]) -> f64 {
        let mut network = Network {
            links,
            per_machine,
            ranks: programs.iter().map(|_| Rank::default()).collect(),
            adapters: vec![[0.0; 2]; programs.len().div_ceil(per_machine)],
            posted: HashMap::default(),
            runnable: (0..programs.len()).map(|rank| (Reverse(0), rank)).collect(),
        };
        while let Some((_, rank)) = network.runnable.pop() {
            network.run_round(rank, &programs[rank]);
        }
        assert!(network.posted.is_empty(), "a transfer has no peer");
        network.ranks.iter().map(|rank| rank.clock).fold(0.0, f64::max)
    }

    fn run_round(&mut self, rank: usize, program: &[Action]) {
        while let Some(&action) = program.get(self.ranks[rank].next) {
            self.ranks[rank].next += 1;
            match action {
                Action::Transfer(transfer) => self.post(rank, transfer),
                Action::Work(time) => self.ranks[rank].clock += f64::from(time),
                Action::Wait => {
                    self.ranks[rank].is_waiting = true;
                    return self.try_to_end_round(rank);
                }
            }
        }
    }

    fn try_to_end_round(&mut self, index: usize) {
        let rank = &mut self.ranks[index];
        if rank.is_waiting && rank.unmatched == 0 {
            rank.ends.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            for (end, work) in rank.ends.drain(..) {
                rank.clock = rank.clock.max(end) + work;
            }
            rank.is_waiting = false;
            self.runnable.push((Reverse(rank.clock.to_bits()), index));
        }
    }

    fn link(&self, transfer: Transfer) -> &'a LinkCosts {
        self.links[usize::from(transfer.crosses)]
    }

    fn is_eager(&self, transfer: Transfer) -> bool {
        transfer.bytes <= self.link(transfer).eager_limit as f32
    }

    /// Moves a message through a rank's adapter, outwards or inwards. Returns when that ends.
    fn carry(&mut self, rank: usize, outwards: bool, transfer: Transfer, start: f64) -> f64 {
        let link = self.link(transfer);
        let adapter = &mut self.adapters[rank / self.per_machine][usize::from(outwards)];
        occupy(adapter, start, link.gap + f64::from(transfer.bytes) * link.wire_per_byte)
    }

    /// Has a rank's processor copy a message, if the link needs that. Returns when that ends.
    fn copy(&mut self, rank: usize, transfer: Transfer, start: f64) -> f64 {
        let link = self.link(transfer);
        let bytes = if self.is_eager(transfer) || !link.offloads { transfer.bytes } else { 0.0 };
        occupy(&mut self.ranks[rank].copied, start, f64::from(bytes) * link.copy_per_byte)
    }

    /// Sends a message's bytes. Returns when the last has left, and when it has arrived.
    fn transmit(&mut self, sender: usize, transfer: Transfer, start: f64) -> (f64, f64) {
        let latency = self.link(transfer).latency;
        let left =
            self.carry(sender, true, transfer, start).max(self.copy(sender, transfer, start));
        let carried =
            transfer.peer.map(|to| self.carry(to as usize, false, transfer, start + latency));
        (left, carried.unwrap_or(0.0).max(left + latency))
    }

    fn post(&mut self, rank: usize, transfer: Transfer) {
        if transfer.sends {
            self.ranks[rank].clock += self.link(transfer).overhead;
        }
        let time = self.ranks[rank].clock;
        let mut own = Posted { transfer, time, arrived: time };
        let Some(peer) = transfer.peer.map(|peer| peer as usize) else {
            let carried = self.carry(rank, transfer.sends, transfer, time);
            let end = carried.max(self.copy(rank, transfer, time));
            return self.end(rank, transfer, end);
        };
        if transfer.sends && self.is_eager(transfer) {
            let (left, arrived) = self.transmit(rank, transfer, time);
            own.arrived = arrived;
            self.end(rank, transfer, left);
        } else {
            self.ranks[rank].unmatched += 1;
        }
        let (sender, receiver) = if transfer.sends { (rank, peer) } else { (peer, rank) };
        let key = (sender, receiver, transfer.crosses);
        let queue = self.posted.entry(key).or_default();
        let Some(other) = queue.pop_front_if(|other| other.transfer.sends != transfer.sends) else {
            return queue.push_back(own);
        };
        if queue.is_empty() {
            self.posted.remove(&key);
        }
        let (send, receive) = if transfer.sends { (own, other) } else { (other, own) };
        self.deliver(sender, send, receiver, receive);
        self.try_to_end_round(peer);
    }

    fn deliver(&mut self, sender: usize, send: Posted, receiver: usize, receive: Posted) {
        let link = self.link(send.transfer);
        let (mut start, mut arrived) = (receive.time.max(send.time + link.latency), send.arrived);
        if !self.is_eager(send.transfer) {
            // `start` is when the RTS is matched. The data makes the last of the trips.
            start += f64::from(link.rendezvous_trips) * (link.latency + 2.0 * link.overhead);
            (_, arrived) = self.transmit(sender, send.transfer, start - link.latency);
            self.end(sender, send.transfer, arrived);
            self.ranks[sender].unmatched -= 1;
        }
        let end = self.copy(receiver, receive.transfer, start).max(arrived);
        self.end(receiver, receive.transfer, end);
        self.ranks[receiver].unmatched -= 1;
    }

    fn end(&mut self, rank: usize, transfer: Transfer, time: f64) {
        let work = self.link(transfer).overhead + f64::from(transfer.reduce);
        self.ranks[rank].ends.push((time, if transfer.sends { 0.0 } else { work }));
    }
}

#[test]
fn ranks_of_a_machine_share_its_adapter() {
    let link = LinkCosts { gap: 0.0, copy_per_byte: 0.0, ..LinkCosts::VERBS };
    let time = |per_machine, bytes| {
        let program = |rank: u32| {
            let (peer, sends) = (Some(rank ^ 2), rank < 2);
            let transfer = Transfer { peer, sends, crosses: true, bytes, reduce: 0.0 };
            vec![Action::Transfer(transfer), Action::Wait]
        };
        Network::time([&link; 2], per_machine, &[0, 1, 2, 3].map(program)).round()
    };
    // A trip takes 1,200 ns, 1,000 bytes take 85 ns, and a rendezvous is three trips.
    assert_eq!([time(1, 1e3), time(2, 1e3), time(2, 1e6)], [1285.0, 1370.0, 173_600.0]);
}
