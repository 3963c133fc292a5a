//! What is known of a device's port, as plain data.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// The type of a GID, from the least to the most preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, bincode::Encode, bincode::Decode)]
pub enum Fabric {
    /// In bare Ethernet frames, which no router forwards.
    RoceV1,
    /// In UDP.
    RoceV2,
    /// Addressed by LID.
    InfiniBand,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
            Self::InfiniBand => "InfiniBand",
        })
    }
}

/// An entry of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub struct Gid {
    /// Its index in the table.
    pub index: u8,
    /// On RoCE an IP address, with IPv4 mapped into IPv6.
    pub address: Ipv6Addr,
    /// Its type.
    pub fabric: Fabric,
}

impl Gid {
    pub(super) fn is_ipv4(&self) -> bool {
        self.address.to_ipv4_mapped().is_some()
    }

    /// Whether the address reaches beyond its own link.
    pub fn is_routable(&self) -> bool {
        let local = match self.address.to_canonical() {
            IpAddr::V4(address) => address.is_link_local() || address.is_loopback(),
            IpAddr::V6(address) => address.is_unicast_link_local() || address.is_loopback(),
        };
        // InfiniBand's default subnet prefix only looks link-local.
        !local || self.fabric == Fabric::InfiniBand
    }

    /// Orders GIDs: the greater is preferred.
    pub(super) fn preference(&self) -> (Fabric, bool) {
        (self.fabric, self.is_routable())
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address.to_canonical();
        write!(f, "GID {} ({address}, {})", self.index, self.fabric)
    }
}

/// One port of one device.
#[derive(Clone, Debug)]
pub struct Port {
    /// The device's name, such as `mlx5_0`.
    pub device: String,
    /// Counts from 1.
    pub number: u8,
    /// Whether it can carry traffic now.
    pub active: bool,
    /// Whether the device is soft-RoCE.
    pub software: bool,
    /// The nominal rate, in Mbit/s.
    pub rate: u32,
    /// The active MTU, in bytes.
    pub mtu: u16,
    /// The longest write, in bytes.
    pub max_message: usize,
    /// Its address on an InfiniBand subnet.
    pub lid: u16,
    /// Whether packets need a GRH even within an InfiniBand subnet, as on virtual functions.
    pub needs_gid: bool,
    /// The entries of its GID table that are in use.
    pub gids: Vec<Gid>,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.device, self.number)?;
        if !self.active {
            return f.write_str(", not active");
        }
        if self.gids.is_empty() {
            f.write_str(", no GID")?;
        }
        for gid in &self.gids {
            write!(f, ", {gid}")?;
        }
        if self.lid != 0 {
            write!(f, ", LID {}", self.lid)?;
        }
        write!(f, ", MTU {}", self.mtu)
    }
}

#[cfg(test)]
impl Port {
    /// An active port whose table holds `gids`.
    pub(crate) fn example(device: &str, gids: &[(&str, Fabric)]) -> Self {
        let gids = (0..).zip(gids).map(|(index, &(address, fabric))| Gid {
            index,
            address: match address.parse().unwrap() {
                IpAddr::V4(address) => address.to_ipv6_mapped(),
                IpAddr::V6(address) => address,
            },
            fabric,
        });
        Self {
            device: device.into(),
            number: 1,
            active: true,
            software: false,
            rate: 100_000,
            mtu: 4096,
            max_message: 1 << 30,
            lid: 0,
            needs_gid: false,
            gids: gids.collect(),
        }
    }
}
