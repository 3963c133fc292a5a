//! The time of data that travels along a tree.

use super::{
    COPY_PER_BYTE, REDUCE_PER_BYTE, STEP,
    messages::{Message, Team},
};
use crate::{
    Algorithm::{self, *},
    tree::{CHAINS, MAX_FAN_OUT, RADIX},
};
use std::iter::successors;

/// What matters of a tree's form.
#[derive(Clone, Copy, Default)]
struct Form {
    /// The edges on the slowest path from the root to a leaf.
    hops: usize,
    /// The messages to other children that delay that path.
    siblings: usize,
    /// The most children of any rank.
    fan_out: usize,
}

fn radix(tree: Algorithm) -> Option<usize> {
    match tree {
        Binomial | InOrderBinomial => Some(2),
        KNomial => Some(RADIX),
        _ => None,
    }
}

/// For each level of a k-nomial tree, the distance between the root's children, and their number.
fn levels(radix: usize, ranks: usize) -> impl Iterator<Item = (usize, usize)> {
    let distances = successors(Some(1), move |distance| Some(distance * radix));
    let level = move |distance| (distance, (radix - 1).min((ranks - 1) / distance));
    distances.take_while(move |&distance| distance < ranks).map(level)
}

impl Form {
    fn of(tree: Algorithm, ranks: usize) -> Form {
        let (mut form, mut below) = (Form::default(), ranks - 1);
        if let Some(radix) = radix(tree) {
            for (distance, children) in levels(radix, ranks) {
                form.hops += usize::from(distance <= below);
                below = below.saturating_sub(distance);
                form.fan_out += children;
            }
            form.siblings = form.fan_out - form.hops;
        } else if matches!(tree, Pipeline | Chain) {
            let chains = if tree == Chain { CHAINS } else { 1 };
            (form.hops, form.fan_out) = (below.div_ceil(chains), below.min(chains));
            form.siblings = form.fan_out.saturating_sub(1);
        } else {
            let widest = if tree == Binary { 2 } else { MAX_FAN_OUT };
            form.fan_out = below.min(widest);
            // The largest subtree is served first, and the smallest last.
            let path = |divide: fn(usize, usize) -> usize| {
                let next = move |below: usize| divide(below, below.min(widest)) - 1;
                successors(Some(below), move |&below| (below > 0).then(|| next(below)))
            };
            form.hops = path(usize::div_ceil).count() - 1;
            let sends: usize = path(usize::div_euclid).map(|below| below.min(widest)).sum();
            form.siblings = sends.saturating_sub(form.hops);
        }
        form
    }
}

impl Team {
    /// Whether each machine is a subtree of a binomial tree.
    fn is_aligned(self) -> bool {
        self.machines == 1 || self.in_runs && self.per_machine.is_power_of_two()
    }

    /// The parts of a tree inside a machine and between machines, each with its messages.
    fn layers(self, tree: Algorithm, bytes: f64) -> impl Iterator<Item = (Form, Message)> {
        let (whole, none) = (Form::of(tree, self.ranks), Form::default());
        let follows_machines = match tree {
            Linear | Chain => false,
            Binary | Pipeline => self.in_runs,
            _ => self.is_aligned(),
        };
        // `sharers` is about how many ranks of the root's machine have children on others.
        let (inside, between, sharers) = if self.machines == 1 {
            (whole, none, 1.0)
        } else if self.per_machine == 1 || !follows_machines {
            (
                none,
                whole,
                if self.in_runs { self.per_machine.min(2) } else { self.per_machine } as f64,
            )
        } else {
            let between = Form::of(tree, self.machines);
            let inside = Form {
                hops: whole.hops.saturating_sub(between.hops),
                siblings: whole.siblings.saturating_sub(between.siblings),
                fan_out: Form::of(tree, self.per_machine).fan_out,
            };
            let sharers = match tree {
                Binomial => self.per_machine as f64,
                Binary => 1.0 + between.hops as f64 / 2.0,
                _ => 1.0,
            };
            (inside, between, sharers)
        };
        let layers = [(inside, self.inside(bytes)), (between, self.between(bytes, sharers))];
        layers.into_iter().filter(|(form, _)| form.hops > 0)
    }

    /// A broadcast: the first segment's path, and then the busiest rank's time for each other one.
    pub(super) fn spread(self, tree: Algorithm, bytes: f64, segments: usize) -> f64 {
        let (mut first, mut period) = (0.0, 0f64);
        for (form, message) in self.layers(tree, bytes / segments as f64) {
            first += form.hops as f64 * message.one_way();
            first += form.siblings as f64 * message.interval();
            let Message { overhead, latency, handshake, wire, copy } = message;
            let children = form.fan_out as f64;
            let busy = (children * wire).max((children + 1.0) * copy);
            let waits = if handshake > 0.0 { handshake + latency } else { 0.0 };
            period = period.max(waits + 2.0 * overhead + busy.max((children - 1.0) * overhead));
        }
        first + (segments - 1) as f64 * period
    }

    /// A reduction, in which a rank takes its children's segments one at a time.
    pub(super) fn collect(self, tree: Algorithm, bytes: f64, segments: usize) -> f64 {
        let reduce = bytes / segments as f64 * REDUCE_PER_BYTE;
        let (mut first, mut period) = (0.0, 0f64);
        for (form, message) in self.layers(tree, bytes / segments as f64) {
            let child = message.handshake.max(message.overhead) + message.transfer() + reduce;
            first += form.hops as f64 * (message.one_way() + reduce) + form.siblings as f64 * child;
            let children = form.fan_out as f64 * child;
            // The root of a k-nomial tree has children in both layers, and no parent.
            period = match radix(tree) {
                Some(_) => period + children,
                None => period.max(children + message.overhead + message.copy),
            };
        }
        first + (segments - 1) as f64 * period
    }

    /// A gather or a scatter, in which a message holds the blocks of a subtree.
    pub(super) fn bundle(self, tree: Algorithm, block: f64) -> f64 {
        let own = STEP + block * COPY_PER_BYTE;
        if let Some(radix) = radix(tree) {
            let level = |(distance, children): (usize, usize)| {
                let blocks = distance.min(self.ranks - distance);
                let reach = if self.is_aligned() { distance } else { self.ranks };
                self.message(reach, blocks as f64 * block).fan(children)
            };
            return own + levels(radix, self.ranks).map(level).sum::<f64>();
        }
        // The blocks that the slowest path's ranks move, shared out evenly over their messages.
        let Form { hops, siblings, fan_out } = Form::of(tree, self.ranks);
        let forwarded = match tree {
            Binary => 1.0,
            _ => hops.saturating_sub(1) as f64 / (2 * fan_out.max(1)) as f64,
        };
        let moved = (1.0 + forwarded) * (self.ranks - 1) as f64 * block;
        own + self.spread(tree, moved / (hops + siblings).max(1) as f64, 1)
    }

    /// A gather or a scatter with a message between the root and each rank.
    pub(super) fn direct(self, block: f64) -> f64 {
        let peers = [self.per_machine - 1, self.ranks - self.per_machine];
        let layer = |(peers, message): (usize, Message)| match peers {
            0 => 0.0,
            _ => message.fan(peers) + ((peers - 1) / MAX_FAN_OUT) as f64 * message.handshake,
        };
        peers.into_iter().zip([self.inside(block), self.between(block, 1.0)]).map(layer).sum()
    }
}
