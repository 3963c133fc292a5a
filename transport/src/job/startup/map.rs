//! What each rank says of itself, and the map of the job that rank 0 draws from that.

use std::collections::{BTreeSet, HashMap};

use super::placement::Host;
use crate::base::Settings;
use crate::connect::{Contact, Secret};
use crate::os::allowed_cores;

#[derive(bincode::Encode, bincode::Decode)]
pub(super) struct Card {
    settings: String,
    host: String,
    /// Ranks can share memory if they reach each other's abstract sockets: under one kernel, in one
    /// network namespace. Machines restored from one snapshot differ only in their names.
    kernel: String,
    /// The cores that it may run on, as runs, and how many of them its quota lets it use at once.
    cores: Vec<(u16, u16)>,
    quota: Option<usize>,
    pub(super) contact: Contact,
}

#[derive(bincode::Encode, bincode::Decode)]
pub(super) struct Map {
    pub(super) secret: Secret,
    pub(super) hosts: Vec<Host>,
    /// Hosts, each with the number of ranks in a row that are on it.
    pub(super) runs: Vec<(u32, usize)>,
}

impl Card {
    pub(super) fn new(settings: &Settings, contact: Contact) -> Self {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let network = std::fs::read_link("/proc/thread-self/ns/net").unwrap_or_default();
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        let allowed = allowed_cores().unwrap_or_else(|| (0..usable).collect());
        let runs = allowed.chunk_by(|core, next| core + 1 == *next);
        Self {
            settings: settings.common(),
            host: crate::host_name(),
            kernel: format!("{}{}", boot.trim(), network.display()),
            cores: runs.map(|run| (run[0] as u16, run.len() as u16)).collect(),
            quota: (usable < allowed.len()).then_some(usable),
            contact,
        }
    }
}

impl Map {
    /// From the cards of all ranks, in order.
    pub(super) fn draw(cards: impl Iterator<Item = Result<Card, String>>) -> Result<Self, String> {
        let secret = Secret::new().map_err(|error| format!("no random numbers: {error}"))?;
        let mut map = Self { secret, hosts: Vec::new(), runs: Vec::new() };
        let (mut known, mut agreed) = (HashMap::new(), None);
        for (rank, card) in cards.enumerate() {
            let Card { settings, host, kernel, cores, quota, .. } = card?;
            let first = agreed.get_or_insert_with(|| settings.clone());
            if settings != *first {
                return Err(format!(
                    "all ranks need the same RINGBELL_ settings, but rank {rank} has {settings} and rank 0 has {first}"
                ));
            }
            let (number, all_cores) = known.entry((host.clone(), kernel)).or_insert_with(|| {
                map.hosts.push(Host { name: host, cores: 0 });
                (map.hosts.len() as u32 - 1, BTreeSet::new())
            });
            // A launcher may bind each rank to a core of its own.
            all_cores.extend(cores.into_iter().flat_map(|(first, len)| first..first + len));
            map.hosts[*number as usize].cores = all_cores.len().min(quota.unwrap_or(usize::MAX));
            match map.runs.last_mut() {
                Some((last, ranks)) if last == number => *ranks += 1,
                _ => map.runs.push((*number, 1)),
            }
        }
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(host: &str, kernel: &str, core: u16) -> Card {
        let (host, kernel, cores) = (host.into(), kernel.into(), vec![(core, 1)]);
        Card {
            host,
            kernel,
            cores,
            quota: None,
            ..Card::new(&Settings::default(), Contact::default())
        }
    }

    #[test]
    fn hosts_differ_by_name_or_by_kernel_and_have_the_cores_of_all_their_ranks() {
        let cards = [
            ("a", "1", 0),
            ("a", "1", 1),
            ("b", "1", 0),
            ("a", "2", 0),
            ("a", "1", 1),
            ("a", "1", 5),
        ];
        let cards = cards.into_iter().map(|(host, kernel, core)| Ok(card(host, kernel, core)));
        let map = Map::draw(cards).unwrap();
        assert_eq!(map.runs, [(0, 2), (1, 1), (2, 1), (0, 2)]);
        let hosts: Vec<_> = map.hosts.iter().map(|host| (&*host.name, host.cores)).collect();
        assert_eq!(hosts, [("a", 3), ("b", 1), ("a", 1)]);
    }

    #[test]
    fn the_rank_with_other_settings_is_named() {
        let odd = Card { settings: "CHECK=true".into(), ..card("a", "1", 0) };
        let error = Map::draw([card("a", "1", 0), odd].into_iter().map(Ok)).err().unwrap();
        assert!(error.contains("rank 1 has CHECK=true"), "{error}");
    }
}
