//! Joins the paths that were proved into networks, and chooses those that a job uses.

use std::collections::HashMap;

use bincode::{Decode, Encode};

use crate::memory::MOST_RAILS;
use crate::verbs::Class;

/// What the first rank of a [`Group`](super::paths::Group) has found.
#[derive(Clone, Default, Encode, Decode)]
pub(super) struct Findings {
    pub(super) host: String,
    /// Whether the user has listed the ports.
    pub(super) is_listed: bool,
    /// Each as `RINGBELL_DEVICE` names it.
    pub(super) ports: Vec<(String, Class)>,
    /// From a port of ours, to a group and its port.
    pub(super) paths: Vec<(usize, usize, usize)>,
    /// The paths on which the other end's write came before ours was acknowledged.
    pub(super) received: Vec<(usize, usize, usize)>,
    /// The first error of a probe.
    pub(super) error: Option<String>,
}

/// By group and port: the network, if the job uses it.
pub(super) type Labels = Vec<Vec<Option<u8>>>;

/// Ports that reach each other, each as its group and its index there, in order.
pub(super) type Network = Vec<(usize, usize)>;

/// Every port is in one network, perhaps alone.
pub(super) fn join(groups: &[Findings]) -> Vec<Network> {
    let mut adjacent = HashMap::<_, Vec<_>>::new();
    for (group, findings) in groups.iter().enumerate() {
        // If two writes cross, neither end may wait for its acknowledgement, but both have arrived.
        let crossed = findings.received.iter().filter(|&&(port, other, its_port)| {
            groups[other].received.contains(&(its_port, group, port))
        });
        for &(port, other, its_port) in findings.paths.iter().chain(crossed) {
            adjacent.entry((group, port)).or_default().push((other, its_port));
            adjacent.entry((other, its_port)).or_default().push((group, port));
        }
    }
    let mut seen = std::collections::HashSet::new();
    let mut networks = Vec::new();
    for (group, findings) in groups.iter().enumerate() {
        for port in 0..findings.ports.len() {
            let (mut network, mut next) = (Vec::new(), vec![(group, port)]);
            while let Some(port) = next.pop() {
                if seen.insert(port) {
                    network.push(port);
                    next.extend(adjacent.remove(&port).unwrap_or_default());
                }
            }
            network.sort_unstable();
            networks.extend((!network.is_empty()).then_some(network));
        }
    }
    networks
}

/// The ports of a network, by group.
pub(super) fn by_group(network: &Network) -> impl Iterator<Item = &[(usize, usize)]> {
    network.chunk_by(|one, other| one.0 == other.0)
}

/// Chooses the best of the networks on which every group has a port.
pub(super) fn choose(groups: &[Findings]) -> Result<Labels, String> {
    let networks = join(groups);
    // A network is as good as its worst group's best port.
    let class = |network| {
        let class = |&(group, port): &(usize, usize)| groups[group].ports[port].1;
        by_group(network).filter_map(|ports| ports.iter().map(class).max()).min()
    };
    let common = networks.iter().filter(|network| by_group(network).count() == groups.len());
    let mut common: Vec<_> = common.filter_map(|it| Some((class(it)?, it))).collect();
    let best = common.iter().map(|it| it.0).max().ok_or_else(|| explain(groups, &networks))?;
    if !groups.iter().any(|group| group.is_listed) {
        common.retain(|(class, _)| !class.is_far_below(best));
    }
    let mut labels: Labels = groups.iter().map(|group| vec![None; group.ports.len()]).collect();
    for (label, (_, network)) in (0..MOST_RAILS as u8).zip(common) {
        network.iter().for_each(|&(group, port)| labels[group][port] = Some(label));
    }
    Ok(labels)
}

/// Names a group that the widest network lacks, and one that it has.
fn explain(groups: &[Findings], networks: &[Network]) -> String {
    let widest = networks.iter().rev().max_by_key(|network| by_group(network).count());
    let inside: Vec<_> = widest.into_iter().flat_map(by_group).map(|ports| ports[0].0).collect();
    let outside = (0..groups.len()).find(|group| inside.binary_search(group).is_err());
    let [one, other] = [inside.first().copied(), outside].map(|it| &groups[it.unwrap_or(0)]);
    let [from, to] = [one, other].map(|group| {
        let names: Vec<_> = group.ports.iter().map(|(name, _)| name.as_str()).collect();
        format!("{} ({})", group.host, names.join(", "))
    });
    let error = other.error.as_ref().or(one.error.as_ref());
    let error = error.map_or("a write got no answer", |error| error.as_str());
    format!(
        "no RDMA network joins all machines, such as {from} and {to}: {error}. Run `ringbell \
         doctor` under the launcher to see which ports reach which"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each port is the network that it is cabled to, and its rate. Each group probes the next.
    fn probed(cabling: &[&[(char, u32)]]) -> Vec<Findings> {
        let findings = |(group, ports): (usize, &&[(char, u32)])| {
            let next = (group + 1) % cabling.len();
            let pairs =
                (0..ports.len()).flat_map(|a| (0..cabling[next].len()).map(move |b| (a, b)));
            let paths = pairs.filter(|&(a, b)| ports[a].0 == cabling[next][b].0);
            Findings {
                host: format!("host{group}"),
                ports: ports.iter().map(|&(at, rate)| (at.into(), Class::example(rate))).collect(),
                paths: paths.map(|(ours, theirs)| (ours, next, theirs)).collect(),
                ..Findings::default()
            }
        };
        cabling.iter().enumerate().map(findings).collect()
    }

    #[test]
    fn only_networks_that_all_share_are_used_however_they_are_cabled() {
        let [a, b, c] = [('a', 200), ('b', 200), ('c', 200)];
        let labels = choose(&probed(&[&[c, a, b], &[b, a, c], &[a, a, b]])).unwrap();
        let (a, b) = (Some(0), Some(1));
        assert_eq!(labels, [[None, a, b], [b, a, None], [a, a, b]]);
    }

    #[test]
    fn a_slow_network_is_used_only_if_it_is_listed_or_the_last() {
        let ports = [('a', 200), ('m', 25)];
        let mut groups = probed(&[&ports, &ports]);
        assert_eq!(choose(&groups).unwrap()[1], [Some(0), None]);
        groups[0].is_listed = true;
        assert_eq!(choose(&groups).unwrap()[1], [Some(0), Some(1)]);
        let groups = probed(&[&ports, &[('b', 200), ('m', 25)]]);
        assert_eq!(choose(&groups).unwrap()[1], [None, Some(0)]);
    }

    #[test]
    fn writes_that_cross_prove_a_path_and_one_alone_does_not() {
        let mut groups = probed(&[&[('a', 100)], &[('x', 100), ('y', 100)]]);
        groups[0].received.push((0, 1, 1));
        assert!(choose(&groups).is_err());
        groups[1].received.push((1, 0, 0));
        assert_eq!(choose(&groups).unwrap()[1], [None, Some(0)]);
    }

    #[test]
    fn the_machine_that_is_cut_off_is_named() {
        let (good, bad) = (&[('a', 100)][..], &[('x', 100)][..]);
        let error = choose(&probed(&[good, good, bad, good])).unwrap_err();
        assert!(error.contains("host0 (a) and host2 (x)"), "{error}");
    }
}
