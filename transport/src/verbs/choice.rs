//! Chooses ports, GIDs and a partition from those that exist. Nothing here touches a device.

use std::cmp::Reverse;
use std::net::IpAddr;

use super::{Choice, Fabric, Gid, Port, Result};

/// Bounds the size of an [`Address`](super::Address).
const MAX_GIDS: usize = 8;
/// Bounds the paths that are probed between two machines, which are the square of this.
const MAX_CANDIDATES: usize = 16;
/// The top bit of a partition key. Two limited members cannot talk.
const FULL_MEMBER: u16 = 0x8000;

/// How good a port is. The greater is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, bincode::Encode, bincode::Decode)]
pub(crate) struct Class {
    gid: GidClass,
    is_hardware: bool,
    rate: u32,
}

/// Whether this network namespace has a GID's address, and then [`Gid::preference`]. The kernel
/// lists the GIDs of every namespace.
type GidClass = (bool, (Fabric, bool));

fn gid_class(gid: &Gid, own: &[IpAddr]) -> GidClass {
    let is_own = gid.fabric == Fabric::InfiniBand || own.contains(&gid.address.to_canonical());
    (is_own, gid.preference())
}

impl Class {
    /// Whether striping over both ports would only slow the other down.
    pub(crate) fn is_far_below(self, other: Self) -> bool {
        Self { rate: self.rate.saturating_mul(2), ..self } < other
    }

    #[cfg(test)]
    pub(crate) fn example(rate: u32) -> Self {
        Self { gid: (true, (Fabric::InfiniBand, true)), is_hardware: true, rate }
    }
}

/// A port that could be used, with only its best GIDs: at least one, and IPv4 first.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub(crate) port: Port,
    pub(crate) class: Class,
}

impl Choice {
    /// The entries of `RINGBELL_DEVICE`: each a device, and perhaps a port.
    fn entries(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let is_separator = |it: char| it == ',' || it.is_whitespace();
        let words = self.device.iter().flat_map(move |list| list.split(is_separator));
        words.filter(|word| !word.is_empty()).map(|word| match word.split_once(':') {
            Some((device, port)) => (device, Some(port)),
            None => (word, None),
        })
    }

    pub(super) fn allows_device(&self, name: &str) -> bool {
        self.device.is_none() || self.entries().any(|entry| entry.0.eq_ignore_ascii_case(name))
    }

    /// The port's place in `RINGBELL_DEVICE`. Without a list, all have the first.
    fn place(&self, port: &Port) -> Option<usize> {
        let names = |(device, number): (&str, Option<&str>)| {
            device.eq_ignore_ascii_case(&port.device)
                && number.is_none_or(|number| number.parse() == Ok(port.number))
        };
        if self.device.is_some() { self.entries().position(names) } else { Some(0) }
    }

    /// The usable ports, at least one: in the user's order, or else the best first. `own` are the
    /// addresses of this network namespace.
    ///
    /// Ties go to the first name, so that identical machines make the same choice.
    pub(super) fn candidates(&self, ports: &[Port], own: &[IpAddr]) -> Result<Vec<Candidate>> {
        let refuse = |problem: String| {
            let found: Vec<_> = ports.iter().map(Port::to_string).collect();
            format!("{problem}. This machine has: {}", found.join("; "))
        };
        let mut left: Vec<&Port> = ports.iter().collect();

        left.retain(|port| self.place(port).is_some());
        if let (Some(name), []) = (&self.device, &*left) {
            return Err(refuse(format!(
                "RINGBELL_DEVICE={name} names no usable device; correct it or unset it"
            )));
        }
        left.retain(|port| self.port.is_none_or(|number| number == port.number));
        if let (Some(number), []) = (self.port, &*left) {
            return Err(refuse(format!(
                "RINGBELL_PORT={number} names no port; correct it or unset it"
            )));
        }
        left.retain(|port| port.active);
        if left.is_empty() {
            let among = match (&self.device, self.port) {
                (None, None) => "",
                _ => " that RINGBELL_DEVICE and RINGBELL_PORT allow",
            };
            return Err(refuse(format!(
                "no RDMA port{among} is active; check the cable, the network interface \
                 and, on InfiniBand, the subnet manager"
            )));
        }

        let mut candidates = Vec::from_iter(left.iter().filter_map(|it| self.candidate(it, own)));
        candidates.sort_by_key(|Candidate { port, class }| {
            (self.place(port), Reverse(*class), port.device.clone(), port.number)
        });
        candidates.truncate(MAX_CANDIDATES);
        (!candidates.is_empty()).then_some(candidates).ok_or_else(|| {
            refuse(match self.gid_index {
                Some(index) => format!(
                    "RINGBELL_GID_INDEX={index} names no GID of an active port; \
                     correct it or unset it"
                ),
                None => "no active RDMA port has a GID; give its interface an IP address".into(),
            })
        })
    }

    /// The P_Key index to use: by default the first of which the port is a full member. `key_at`
    /// reads the table of `port`, and is `None` past its end.
    pub(super) fn partition(
        &self,
        port: &Port,
        key_at: impl Fn(u16) -> Option<u16>,
    ) -> Result<u16> {
        let table = || {
            let entries = (0..=u16::MAX).map_while(|index| Some((index, key_at(index)?)));
            entries.filter(|(_, key)| key & !FULL_MEMBER != 0)
        };
        let Some(index) = self.pkey_index else {
            let full = table().find(|(_, key)| key & FULL_MEMBER != 0);
            return Ok(full.or_else(|| table().next()).map_or(0, |(index, _)| index));
        };
        if table().any(|entry| entry.0 == index) {
            return Ok(index);
        }
        let found: Vec<_> =
            table().map(|(index, key)| format!("index {index} (key {key:#06x})")).collect();
        Err(format!(
            "RINGBELL_PKEY_INDEX={index} names no partition of {} port {}; correct it or unset it. \
             The port has: {}",
            port.device,
            port.number,
            if found.is_empty() { "none".into() } else { found.join(", ") }
        ))
    }

    /// None if the port has no GID that may be used.
    pub(super) fn candidate(&self, port: &Port, own: &[IpAddr]) -> Option<Candidate> {
        let mut gids = port.gids.clone();
        gids.retain(|gid| self.gid_index.is_none_or(|index| index == gid.index));
        let best = gids.iter().map(|gid| gid_class(gid, own)).max()?;
        gids.retain(|gid| gid_class(gid, own) == best);
        gids.sort_by_key(|gid| !gid.is_ipv4());
        gids.truncate(MAX_GIDS);
        let class = Class { gid: best, is_hardware: !port.software, rate: port.rate };
        Some(Candidate { port: Port { gids, ..port.clone() }, class })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::Fabric::{InfiniBand, RoceV1, RoceV2};

    impl Choice {
        fn choose(&self, ports: &[Port]) -> Result<Port> {
            Ok(self.candidates(ports, &[])?.remove(0).port)
        }
    }

    fn roce(device: &str) -> Port {
        let addresses = ["fe80::1", "2001:db8::1", "192.0.2.1", "169.254.0.1"];
        let gids = addresses.map(|address| [(address, RoceV1), (address, RoceV2)]);
        Port::example(device, gids.as_flattened())
    }

    fn with<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
        change(&mut value);
        value
    }

    fn asking(change: impl FnOnce(&mut Choice)) -> Choice {
        with(Choice::default(), change)
    }

    fn indices(port: &Port) -> Vec<u8> {
        port.gids.iter().map(|gid| gid.index).collect()
    }

    #[test]
    fn routable_v2_gids_are_kept_with_ipv4_first() {
        let port = Choice::default().choose(&[roce("a")]).unwrap();
        assert_eq!(indices(&port), [5, 3]);
    }

    #[test]
    fn each_port_beats_those_after_it_in_any_order() {
        let ranked = [
            Port::example("z", &[("fe80::1", InfiniBand)]),
            with(roce("y"), |port| port.rate *= 2),
            roce("w"),
            with(roce("w"), |port| port.number = 2),
            roce("x"),
            with(roce("d"), |port| port.software = true),
            Port::example("c", &[("fe80::1", RoceV2)]),
            Port::example("b", &[("192.0.2.1", RoceV1)]),
            Port::example("a", &[("fe80::1", RoceV1)]),
        ];
        let useless = [
            with(ranked[0].clone(), |port| {
                (port.device, port.active) = ("down".into(), false);
            }),
            Port::example("bare", &[]),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for (index, best) in ranked.iter().enumerate() {
            for _ in 0..20 {
                let mut ports = [&ranked[index..], &useless].concat();
                random.shuffle(&mut ports);
                let chosen = Choice::default().choose(&ports).unwrap();
                assert_eq!((&chosen.device, chosen.number), (&best.device, best.number));
            }
        }
    }

    #[test]
    fn variables_override_each_part() {
        let second = with(roce("b"), |port| port.number = 2);
        let ports = [roce("a"), roce("b"), second];
        let choose = |choice: Choice| {
            let port = choice.choose(&ports).unwrap();
            format!("{} {} {:?}", port.device, port.number, indices(&port))
        };
        assert_eq!(choose(asking(|c| c.device = Some("B".into()))), "b 1 [5, 3]");
        assert_eq!(choose(asking(|c| c.port = Some(2))), "b 2 [5, 3]");
        assert_eq!(choose(asking(|c| c.gid_index = Some(0))), "a 1 [0]");
    }

    #[test]
    fn a_list_is_taken_as_people_type_it_and_in_its_order() {
        let ports = [roce("a"), roce("b"), with(roce("b"), |port| port.number = 2), roce("c")];
        for (list, expected) in [
            ("c,a", "c1 a1"),
            ("B , absent a,", "b1 b2 a1"),
            ("b:2,A:1,b:2", "b2 a1"),
            ("b:2 b", "b2 b1"),
        ] {
            let found = asking(|c| c.device = Some(list.into())).candidates(&ports, &[]).unwrap();
            let names = found.iter().map(|it| format!("{}{}", it.port.device, it.port.number));
            assert_eq!(Vec::from_iter(names).join(" "), expected);
        }
        for list in ["a:2", "a:x", ","] {
            let error = asking(|c| c.device = Some(list.into())).choose(&ports).unwrap_err();
            assert!(error.starts_with(&format!("RINGBELL_DEVICE={list} ")), "{error}");
        }
    }

    #[test]
    fn the_gid_of_this_namespace_is_preferred() {
        let shared = Port::example("b", &[("192.0.2.2", RoceV2), ("192.0.2.3", RoceV2)]);
        let own = ["192.0.2.3".parse().unwrap()];
        let best = Choice::default().candidates(&[roce("a"), shared], &own).unwrap().remove(0).port;
        assert_eq!((&*best.device, indices(&best)), ("b", vec![1]));
    }

    #[test]
    fn a_partition_must_be_in_the_table() {
        let table = [0x7fff, 0, 0x8012, 0x8000];
        let partition = |index| {
            let key_at = |index: u16| table.get(usize::from(index)).copied();
            asking(|c| c.pkey_index = index).partition(&roce("a"), key_at)
        };
        assert_eq!([None, Some(0), Some(2)].map(partition), [Ok(2), Ok(0), Ok(2)]);
        let only_limited = |index: u16| [0x8000, 0x7fff].get(usize::from(index)).copied();
        assert_eq!(Choice::default().partition(&roce("a"), only_limited), Ok(1));
        for index in [1, 3, 4] {
            let error = partition(Some(index)).unwrap_err();
            assert!(error.starts_with(&format!("RINGBELL_PKEY_INDEX={index} ")), "{error}");
            assert!(error.ends_with(": index 0 (key 0x7fff), index 2 (key 0x8012)"), "{error}");
        }
    }

    #[test]
    fn refusals_name_the_cause_and_what_exists() {
        let ports = [roce("a"), with(roce("b"), |port| port.active = false)];
        for (choice, cause) in [
            (asking(|c| c.device = Some("c".into())), "RINGBELL_DEVICE=c"),
            (asking(|c| c.device = Some("b".into())), "allow is active"),
            (asking(|c| c.port = Some(0)), "RINGBELL_PORT=0"),
            (asking(|c| c.gid_index = Some(8)), "RINGBELL_GID_INDEX=8"),
        ] {
            let error = choice.choose(&ports).unwrap_err();
            for part in [cause, "GID 5 (192.0.2.1, RoCE v2)", "b port 1, not active"] {
                assert!(error.contains(part), "{error}");
            }
        }
        let error = Choice::default().choose(&[Port::example("a", &[])]);
        assert!(error.unwrap_err().contains("IP address"));
    }
}
