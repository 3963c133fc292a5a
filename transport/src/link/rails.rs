//! Which of its ports an endpoint opens. Every registration is made on each, so it opens few.

use super::Rail;
use crate::base::Settings;
use crate::memory::{MOST_RAILS, locked_memory_limit};
use crate::verbs::{Candidate, Class, Device, is_near};

/// The rails of an endpoint whose ports are all on one network. One core seldom fills more.
const USUAL_RAILS: usize = 2;

/// The ports that the settings allow, the best first. Fails also if too little memory may be locked.
pub(crate) fn candidates(settings: &Settings) -> Result<Vec<Candidate>, String> {
    let candidates = settings.device.survey()?;
    locked_memory_limit().map(|_| candidates)
}

/// Opens the rails of a rank. `networks` has the network of each candidate that the job may use, and
/// `local_rank` counts the ranks of its host.
pub(crate) fn open(
    settings: &Settings,
    candidates: &[Candidate],
    networks: &[Option<u8>],
    local_rank: usize,
) -> Result<Vec<Rail>, String> {
    let usable = candidates.iter().zip(networks).enumerate();
    let usable = usable.filter_map(|(index, (Candidate { port, class }, &network))| {
        Some(Usable { index, network: network?, class: *class, is_near: is_near(&port.device) })
    });
    let chosen = match settings.device.device {
        Some(_) => usable.take(MOST_RAILS).collect(),
        None => spread(usable.collect(), local_rank),
    };
    let open = |Usable { index, network, .. }| {
        Ok(Rail { nic: Device::open_port(&settings.device, &candidates[index].port)?, network })
    };
    chosen.into_iter().map(open).collect()
}

/// Opens the rails of an endpoint that has proved no path: the best port, or those that the user has
/// listed. Each is taken to reach the peer's port at the same place in the list.
pub(crate) fn open_unproven(settings: &Settings) -> Result<Vec<Rail>, String> {
    let count = if settings.device.device.is_some() { MOST_RAILS as u8 } else { 1 };
    open(settings, &candidates(settings)?, &Vec::from_iter((0..count).map(Some)), 0)
}

#[derive(Clone, Copy)]
struct Usable {
    index: usize,
    network: u8,
    class: Class,
    is_near: bool,
}

/// Orders the ports by locality, and then so that the ranks of a host begin with different ones. Of
/// several networks it keeps one port each, so that this rank can answer whichever a peer offers.
fn spread(all: Vec<Usable>, local_rank: usize) -> Vec<Usable> {
    let is_outclassed = |port: &Usable| {
        all.iter().any(|it| it.network == port.network && port.class.is_far_below(it.class))
    };
    let (mut near, mut far): (Vec<Usable>, Vec<_>) =
        all.iter().filter(|port| !is_outclassed(port)).partition(|port| port.is_near);
    for ports in [&mut near, &mut far] {
        let first = local_rank % ports.len().max(1);
        ports.rotate_left(first);
    }
    let is_one_network = all.iter().all(|port| port.network == all[0].network);
    let each = if is_one_network { USUAL_RAILS } else { 1 };
    let mut chosen = Vec::<Usable>::new();
    for port in near.into_iter().chain(far) {
        if chosen.iter().filter(|it| it.network == port.network).count() < each {
            chosen.push(port);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each port is its network, its rate in Gb/s, and whether it is near.
    fn chosen(ports: &[(u8, u32, bool)], local_rank: usize) -> Vec<usize> {
        let ports = ports.iter().enumerate().map(|(index, &(network, rate, is_near))| Usable {
            index,
            network,
            class: Class::example(rate),
            is_near,
        });
        spread(ports.collect(), local_rank).iter().map(|port| port.index).collect()
    }

    #[test]
    fn ranks_take_turns_at_the_near_ports_of_one_network() {
        let ports = [false, true, true, true].map(|is_near| (0, 200, is_near));
        assert_eq!([0, 1, 2, 3].map(|rank| chosen(&ports, rank)), [[1, 2], [2, 3], [3, 1], [1, 2]]);
        assert_eq!(chosen(&ports[..2], 1), [1, 0]);
    }

    #[test]
    fn a_much_slower_port_is_left_out_however_near() {
        assert_eq!(chosen(&[(0, 200, false), (0, 25, true)], 1), [0]);
        assert_eq!(chosen(&[(0, 200, true), (0, 100, true)], 0), [0, 1]);
    }

    #[test]
    fn every_rank_has_one_port_on_each_of_several_networks() {
        let ports = [0, 1, 2, 0].map(|network| (network, 200, true));
        assert_eq!([0, 1, 2].map(|rank| chosen(&ports, rank)), [[0, 1, 2], [1, 2, 3], [2, 3, 1]]);
    }
}
