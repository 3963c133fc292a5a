//! Chooses a port and its GIDs from those that exist. Nothing here touches a device.

use std::cmp::Reverse;

use super::{Choice, Gid, Port, Result};

/// Bounds the size of an [`Address`](super::Address).
const MAX_GIDS: usize = 8;

impl Choice {
    pub(super) fn allows_device(&self, name: &str) -> bool {
        let wanted = self.device.as_deref();
        wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
    }

    /// The best port, with only its best GIDs left: at least one, and IPv4 first.
    ///
    /// Ties go to the first name, so that identical machines make the same choice.
    pub(super) fn choose(&self, ports: &[Port]) -> Result<Port> {
        let refuse = |problem: String| {
            let found: Vec<_> = ports.iter().map(Port::to_string).collect();
            format!("{problem}. This machine has: {}", found.join("; "))
        };
        let mut left: Vec<&Port> = ports.iter().collect();

        left.retain(|port| self.allows_device(&port.device));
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

        let candidates =
            left.into_iter().map(|port| Port { gids: self.best_gids(port), ..port.clone() });
        let best = candidates.filter(|port| !port.gids.is_empty()).min_by_key(|port| {
            let preference = (port.gids[0].preference(), !port.software, port.rate);
            (Reverse(preference), port.device.clone(), port.number)
        });
        best.ok_or_else(|| {
            refuse(match self.gid_index {
                Some(index) => format!(
                    "RINGBELL_GID_INDEX={index} names no GID of an active port; \
                     correct it or unset it"
                ),
                None => "no active RDMA port has a GID; give its interface an IP address".into(),
            })
        })
    }

    /// The P_Key index to use. `key_at` reads the table of `port`, and is `None` past its end.
    pub(super) fn partition(
        &self,
        port: &Port,
        key_at: impl Fn(u16) -> Option<u16>,
    ) -> Result<u16> {
        // The top bit tells only whether the port is a full member.
        let is_used = |key: u16| key & 0x7fff != 0;
        let Some(index) = self.pkey_index.filter(|&index| !key_at(index).is_some_and(is_used))
        else {
            return Ok(self.pkey_index.unwrap_or(0));
        };
        let found: Vec<_> = (0..=u16::MAX)
            .map_while(|index| Some((index, key_at(index)?)))
            .filter(|&(_, key)| is_used(key))
            .map(|(index, key)| format!("index {index} (key {key:#06x})"))
            .collect();
        Err(format!(
            "RINGBELL_PKEY_INDEX={index} names no partition of {} port {}; correct it or unset it. \
             The port has: {}",
            port.device,
            port.number,
            if found.is_empty() { "none".into() } else { found.join(", ") }
        ))
    }

    fn best_gids(&self, port: &Port) -> Vec<Gid> {
        let mut gids = port.gids.clone();
        gids.retain(|gid| self.gid_index.is_none_or(|index| index == gid.index));
        let best = gids.iter().map(Gid::preference).max();
        gids.retain(|gid| Some(gid.preference()) == best);
        gids.sort_by_key(|gid| !gid.is_ipv4());
        gids.truncate(MAX_GIDS);
        gids
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::Fabric::{InfiniBand, RoceV1, RoceV2};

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
    fn a_partition_must_be_in_the_table() {
        let table = [0x7fff, 0, 0x8012, 0x8000];
        let partition = |index| {
            let key_at = |index: u16| table.get(usize::from(index)).copied();
            asking(|c| c.pkey_index = index).partition(&roce("a"), key_at)
        };
        assert_eq!([None, Some(0), Some(2)].map(partition), [Ok(0), Ok(0), Ok(2)]);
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
