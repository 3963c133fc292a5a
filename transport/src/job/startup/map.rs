//! What each rank publishes about itself, and the map of the job that rank 0 builds from that.

use std::collections::{BTreeSet, HashMap};

use super::placement::Host;
use crate::base::Settings;
use crate::connect::{Contact, Secret, kernel_id};
use crate::link::LinkChoice;
use crate::os::allowed_cores;

#[derive(bincode::Encode, bincode::Decode)]
pub(super) struct RankInfo {
    settings: String,
    host: String,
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
    /// Hosts whose kernel has the id of another's, each with the contact of a rank. They are either
    /// containers of one machine, or machines restored from one snapshot.
    pub(super) ambiguous: Vec<(String, Contact)>,
}

impl RankInfo {
    /// Takes the name of the first of these hosts that proves to be this machine.
    pub(super) fn renamed(self, ambiguous: Vec<(String, Contact)>) -> Self {
        let same = ambiguous.into_iter().find(|(_, contact)| contact.is_local());
        Self { host: same.map_or(self.host, |(name, _)| name), ..self }
    }

    pub(super) fn new(settings: &Settings, link: LinkChoice, contact: Contact) -> Self {
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        let allowed = allowed_cores().unwrap_or_else(|| (0..usable).collect());
        let runs = allowed.chunk_by(|core, next| core + 1 == *next);
        Self {
            settings: format!("LINK={link} {}", settings.common()),
            host: crate::base::host_name(),
            kernel: kernel_id(),
            cores: runs.map(|run| (run[0] as u16, run.len() as u16)).collect(),
            quota: (usable < allowed.len()).then_some(usable),
            contact,
        }
    }
}

impl Map {
    /// From the infos of all ranks, in order.
    pub(super) fn build(
        infos: impl Iterator<Item = Result<RankInfo, String>>,
    ) -> Result<Self, String> {
        let secret = Secret::new().map_err(|error| format!("no random numbers: {error}"))?;
        let mut map = Self { secret, hosts: Vec::new(), runs: Vec::new(), ambiguous: Vec::new() };
        let mut by_kernel = HashMap::<_, Vec<_>>::new();
        let (mut known, mut agreed) = (HashMap::new(), None);
        for (rank, info) in infos.enumerate() {
            let RankInfo { settings, host, kernel, cores, quota, contact } = info?;
            let first = agreed.get_or_insert_with(|| settings.clone());
            if settings != *first {
                return Err(format!(
                    "all ranks need the same RINGBELL_ settings, but rank {rank} has {settings} and rank 0 has {first}"
                ));
            }
            let (number, all_cores) =
                known.entry((host.clone(), kernel.clone())).or_insert_with(|| {
                    by_kernel.entry(kernel).or_default().push((host.clone(), contact));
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
        map.ambiguous = by_kernel.into_values().filter(|hosts| hosts.len() > 1).flatten().collect();
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connect::Listener;

    fn info(host: &str, kernel: &str, core: u16) -> RankInfo {
        let (host, kernel, cores) = (host.into(), kernel.into(), vec![(core, 1)]);
        RankInfo {
            host,
            kernel,
            cores,
            quota: None,
            ..RankInfo::new(&Settings::default(), LinkChoice::Best, Contact::default())
        }
    }

    #[test]
    fn hosts_differ_by_name_or_by_kernel_and_have_the_cores_of_all_their_ranks() {
        let infos = [
            ("a", "1", 0),
            ("a", "1", 1),
            ("b", "1", 0),
            ("a", "2", 0),
            ("a", "1", 1),
            ("a", "1", 5),
        ];
        let infos = infos.into_iter().map(|(host, kernel, core)| Ok(info(host, kernel, core)));
        let map = Map::build(infos).unwrap();
        assert_eq!(map.runs, [(0, 2), (1, 1), (2, 1), (0, 2)]);
        let hosts: Vec<_> = map.hosts.iter().map(|host| (&*host.name, host.cores)).collect();
        assert_eq!(hosts, [("a", 3), ("b", 1), ("a", 1)]);
    }

    #[test]
    fn a_rank_takes_another_name_only_from_a_host_that_it_reaches() {
        let (near, far) = (Listener::bind().unwrap(), Contact::default());
        let hosts = [("clone", "1", &far), ("container", "1", &near.contact), ("other", "2", &far)];
        let infos = hosts.map(|(host, kernel, contact)| {
            Ok(RankInfo { contact: contact.clone(), ..info(host, kernel, 0) })
        });
        let ambiguous = Map::build(infos.into_iter()).unwrap().ambiguous;
        assert_eq!(ambiguous.len(), 2);
        assert_eq!(info("own", "1", 0).renamed(ambiguous[..1].into()).host, "own");
        assert_eq!(info("own", "1", 0).renamed(ambiguous).host, "container");
    }

    #[test]
    fn the_rank_with_other_settings_is_named() {
        let odd = RankInfo { settings: "CHECK=true".into(), ..info("a", "1", 0) };
        let error = Map::build([info("a", "1", 0), odd].into_iter().map(Ok)).err().unwrap();
        assert!(error.contains("rank 1 has CHECK=true"), "{error}");
    }
}
