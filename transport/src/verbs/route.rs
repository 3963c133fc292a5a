//! How two queue pairs reach each other. Both ends compute the same route, with no exchange.

use super::{Fabric, Gid, Port, Result};

/// What a peer needs to connect to a queue pair.
#[derive(Clone, Debug, Default, bincode::Encode, bincode::Decode)]
pub struct Address {
    pub(crate) queue_pair: u32,
    /// The first packet's sequence number.
    pub(super) psn: u32,
    pub(super) lid: u16,
    /// How many outstanding RDMA reads it can issue, and serve.
    pub(super) reads: u8,
    needs_gid: bool,
    mtu: u16,
    gids: Vec<Gid>,
}

#[derive(Debug)]
pub(super) struct Route {
    pub from: Gid,
    pub to: Gid,
    /// Whether packets carry a GRH, or go by LID alone.
    pub global: bool,
    pub mtu: u16,
}

impl Address {
    pub(super) fn new(port: &Port, queue_pair: u32, psn: u32) -> Self {
        Self {
            queue_pair,
            psn,
            lid: port.lid,
            reads: 1,
            needs_gid: port.needs_gid,
            mtu: port.mtu,
            gids: port.gids.clone(),
        }
    }

    /// Chooses the two GIDs with the longest common prefix, so that they share a subnet if any two
    /// do.
    pub(super) fn route_to(&self, peer: &Address) -> Result<Route> {
        let pairs = self.gids.iter();
        let closest = pairs
            .flat_map(|&from| peer.gids.iter().map(move |&to| (from, to)))
            .filter(|(from, to)| from.fabric == to.fabric && from.is_ipv4() == to.is_ipv4())
            .min_by_key(|(from, to)| {
                let (from, to) = (from.address.to_bits(), to.address.to_bits());
                (128 - (from ^ to).leading_zeros(), from.min(to), from.max(to))
            });
        let (from, to) = closest.ok_or_else(|| {
            format!(
                "this rank has {} and its peer has {}, which cannot reach each other; choose \
                 GIDs of one kind with RINGBELL_DEVICE and RINGBELL_GID_INDEX",
                self.list_gids(),
                peer.list_gids()
            )
        })?;
        let by_lid = from.fabric == Fabric::InfiniBand
            && from.address.segments()[..4] == to.address.segments()[..4]
            && !(self.needs_gid || peer.needs_gid);
        Ok(Route { from, to, global: !by_lid, mtu: self.mtu.min(peer.mtu) })
    }

    fn list_gids(&self) -> String {
        let gids: Vec<_> = self.gids.iter().map(Gid::to_string).collect();
        gids.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::Fabric::{InfiniBand, RoceV1, RoceV2};
    use super::*;

    fn address(fabric: Fabric, gids: &[&str]) -> Address {
        let gids: Vec<_> = gids.iter().map(|&gid| (gid, fabric)).collect();
        Address::new(&Port::example("a", &gids), 1, 1)
    }

    #[test]
    fn the_shared_subnet_and_the_smaller_mtu_are_used() {
        let here = address(RoceV2, &["192.0.2.1", "198.51.100.1", "2001:db8::1"]);
        let mut there = address(RoceV2, &["198.51.100.2", "203.0.113.2"]);
        there.mtu = 1024;
        let route = here.route_to(&there).unwrap();
        assert_eq!((route.from.index, route.to.index), (1, 0));
        assert_eq!((route.mtu, route.global), (1024, true));
        assert_eq!(there.route_to(&here).unwrap().mtu, 1024);

        let ipv6_only = address(RoceV2, &["2001:db8::2"]);
        assert_eq!(here.route_to(&ipv6_only).unwrap().from.index, 2);
    }

    #[test]
    fn both_ends_choose_the_same_pair() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let [here, there] = [(); 2].map(|()| {
                let gids = [(); 3].map(|()| format!("192.0.2.{}", random.u8(..16)));
                address(RoceV2, &gids.each_ref().map(String::as_str))
            });
            let out = here.route_to(&there).unwrap();
            let back = there.route_to(&here).unwrap();
            assert_eq!(out.from.address, back.to.address);
            assert_eq!(out.to.address, back.from.address);
        }
    }

    #[test]
    fn infiniband_goes_by_lid_where_it_can() {
        let here = address(InfiniBand, &["fe80::1"]);
        let mut there = address(InfiniBand, &["fe80::2"]);
        assert!(!here.route_to(&there).unwrap().global);
        there.needs_gid = true;
        assert!(here.route_to(&there).unwrap().global);
        let other_subnet = address(InfiniBand, &["fec0::2"]);
        assert!(here.route_to(&other_subnet).unwrap().global);
    }

    #[test]
    fn unlike_gids_are_refused() {
        let here = address(RoceV2, &["192.0.2.1"]);
        for there in [address(RoceV1, &["192.0.2.2"]), address(RoceV2, &["fe80::2"])] {
            let error = here.route_to(&there).unwrap_err();
            assert!(error.contains("RINGBELL_GID_INDEX"), "{error}");
        }
    }
}
