//! Which machine each rank is on, and so which link joins any two.

use crate::base::Settings;
use crate::link::{LinkChoice, LinkKind, LinkPlan, Rail};

#[derive(Clone, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(super) struct Host {
    pub(super) name: String,
    /// How many of its cores the job may use.
    pub(super) cores: usize,
}

/// The same on all ranks.
#[derive(Clone)]
pub(crate) struct Placement {
    pub(crate) size: usize,
    hosts: Vec<Host>,
    /// By rank. Empty if there is one host.
    host_numbers: Vec<u32>,
    /// `RINGBELL_RANKS_PER_MACHINE`, which makes one host count as several machines.
    ranks_per_machine: usize,
    inside: LinkKind,
    pub(super) between: LinkKind,
}

impl Placement {
    /// `runs` are hosts, each with the number of ranks in a row that are on it.
    pub(super) fn new(
        hosts: Vec<Host>,
        runs: &[(u32, usize)],
        settings: &Settings,
        link: LinkChoice,
    ) -> Self {
        let size = runs.iter().map(|&(_, ranks)| ranks).sum();
        let [inside, between] =
            link.kinds(if hosts.len() == 1 { LinkKind::Shm } else { LinkKind::Verbs });
        let runs = runs.iter().filter(|_| hosts.len() > 1);
        let host_numbers =
            runs.flat_map(|&(host, ranks)| std::iter::repeat_n(host, ranks)).collect();
        let ranks_per_machine = settings.ranks_per_machine.unwrap_or(usize::MAX);
        Self { size, hosts, host_numbers, ranks_per_machine, inside, between }
    }

    pub(crate) fn on_this_host(size: usize, settings: &Settings, link: LinkChoice) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::new(
            vec![Host { name: crate::base::host_name(), cores }],
            &[(0, size)],
            settings,
            link,
        )
    }

    pub(crate) fn host_number(&self, rank: usize) -> usize {
        self.host_numbers.get(rank).map_or(0, |&number| number as usize)
    }

    pub(crate) fn host(&self, rank: usize) -> &str {
        &self.hosts[self.host_number(rank)].name
    }

    pub(crate) fn is_same_host(&self, one: usize, other: usize) -> bool {
        self.host_number(one) == self.host_number(other)
    }

    pub(super) fn spans_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    /// Equal for ranks that talk by shared memory.
    pub(crate) fn machine(&self, rank: usize) -> usize {
        match self.inside {
            LinkKind::Shm => {
                rank / self.ranks_per_machine * self.hosts.len() + self.host_number(rank)
            }
            _ => rank,
        }
    }

    pub(crate) fn link(&self, one: usize, other: usize) -> LinkKind {
        if self.machine(one) == self.machine(other) { self.inside } else { self.between }
    }

    /// Whether the job has a use for this link.
    pub(crate) fn uses(&self, link: LinkKind) -> bool {
        link == self.inside
            || link == self.between && (self.spans_hosts() || self.size > self.ranks_per_machine)
    }

    pub(super) fn plan(&self, rank: usize, rails: Vec<Rail>) -> LinkPlan {
        let mut peers = [0; 3];
        for peer in (0..self.size).filter(|&peer| peer != rank) {
            peers[self.link(rank, peer) as usize] += 1;
        }
        let (machine, kinds) = (self.machine(rank) as u64, [self.inside, self.between]);
        LinkPlan { machine, kinds, peers, rails }
    }

    /// How many lower ranks are on this one's host.
    pub(super) fn local_rank(&self, rank: usize) -> usize {
        (0..rank).filter(|&other| self.is_same_host(rank, other)).count()
    }

    /// Whether the ranks on this one's host outnumber its cores.
    pub(crate) fn is_oversubscribed(&self, rank: usize, cores: Option<usize>) -> bool {
        let here = (0..self.size).filter(|&other| self.is_same_host(rank, other)).count();
        here > cores.unwrap_or(self.hosts[self.host_number(rank)].cores)
    }
}

#[cfg(test)]
mod tests {
    use super::LinkKind::{Shm, Tcp, Verbs};
    use super::*;

    /// Ranks 0, 2 and 3 are on one host, 1 and 4 on another. Each has two cores.
    fn uneven(link: LinkChoice, ranks_per_machine: Option<usize>) -> Placement {
        let hosts = ["a", "b"].map(|name| Host { name: name.into(), cores: 2 });
        let settings = Settings { ranks_per_machine, ..Settings::default() };
        Placement::new(hosts.into(), &[(0, 1), (1, 1), (0, 2), (1, 1)], &settings, link)
    }

    #[test]
    fn links_follow_the_machines_and_the_choice() {
        for (choice, split, from_rank_2) in [
            (LinkChoice::Best, None, [Shm, Verbs, Shm, Verbs]),
            (LinkChoice::Between(Tcp), None, [Shm, Tcp, Shm, Tcp]),
            (LinkChoice::Between(Tcp), Some(2), [Tcp, Tcp, Shm, Tcp]),
            (LinkChoice::Only(Verbs), None, [Verbs; 4]),
        ] {
            let placement = uneven(choice, split);
            for (peer, link) in [0, 1, 3, 4].into_iter().zip(from_rank_2) {
                assert_eq!((placement.link(2, peer), placement.link(peer, 2)), (link, link));
                assert_eq!(placement.machine(2) == placement.machine(peer), link == Shm);
            }
        }
    }

    #[test]
    fn only_the_ranks_of_a_host_oversubscribe_it() {
        let placement = uneven(LinkChoice::Only(Tcp), None);
        assert!(placement.is_oversubscribed(0, None) && !placement.is_oversubscribed(1, None));
        assert!(!placement.is_oversubscribed(0, Some(3)));
        assert_eq!([0, 4].map(|rank| placement.host(rank)), ["a", "b"]);
    }

    #[test]
    fn one_machine_has_no_use_for_the_network_unless_it_counts_as_several() {
        for (link, ranks_per_machine, uses_verbs) in [
            (LinkChoice::Best, Some(1), false),
            (LinkChoice::Between(Verbs), None, false),
            (LinkChoice::Between(Verbs), Some(4), false),
            (LinkChoice::Between(Verbs), Some(3), true),
        ] {
            let settings = Settings { ranks_per_machine, ..Settings::default() };
            assert_eq!(Placement::on_this_host(4, &settings, link).uses(Verbs), uses_verbs);
        }
    }
}
