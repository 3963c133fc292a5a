//! Describes the ports and GIDs of this machine's devices.

use std::io;
use std::net::IpAddr;

use super::library::{Adapter, Library};
use super::sys::ibv_port_state::IBV_PORT_ACTIVE;
use super::{Candidate, Choice, Fabric, Gid, Port, Result, sys};

// `rdma-sys` has no names for these.
const IBV_LINK_LAYER_ETHERNET: u8 = 2;
const IBV_QPF_GRH_REQUIRED: u8 = 1;
const RXE_VENDOR_ID: u32 = 0xff_ffff;

const NO_DEVICE: &str = "`ringbell doctor` or `ibv_devinfo` tells what is missing";

/// Every port of every device that we could use, active or not.
pub fn ports() -> Result<Vec<Port>> {
    Ok(survey(&Choice::default())?.1)
}

impl Choice {
    /// The ports of this machine that it allows: at least one, and the best first.
    pub(crate) fn survey(&self) -> Result<Vec<Candidate>> {
        self.candidates(&survey(self)?.1, &own_addresses())
    }
}

/// The IP addresses of this network namespace.
pub(super) fn own_addresses() -> Vec<IpAddr> {
    let addresses = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|it| it.address);
    let ip = |address: nix::sys::socket::SockaddrStorage| {
        let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
        v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    };
    addresses.filter_map(ip).collect()
}

/// Opens the devices that `choice` names, or else all of them, and describes their ports.
pub(super) fn survey(choice: &Choice) -> Result<(Vec<Adapter>, Vec<Port>)> {
    let devices = Adapter::open_all(Library::get()?, |name| choice.allows_device(name))
        .map_err(|error| format!("this machine has no RDMA device ({error}); {NO_DEVICE}"))?;
    let (mut adapters, mut ports, mut problems) = (Vec::new(), Vec::new(), String::new());
    for (name, opened) in devices {
        match opened.and_then(|adapter| Ok((adapter.ports()?, adapter))) {
            Ok((its_ports, adapter)) => {
                ports.extend(its_ports);
                adapters.push(adapter);
            }
            Err(error) => {
                tracing::debug!(device = name, %error, "skipping an RDMA device");
                problems += &format!(" ({name}: {error})");
            }
        }
    }
    if ports.is_empty() {
        return Err(format!("found no usable RDMA device{problems}; {NO_DEVICE}"));
    }
    Ok((adapters, ports))
}

impl Adapter {
    fn ports(&self) -> io::Result<Vec<Port>> {
        let numbers = 1..=self.attributes.phys_port_cnt;
        numbers.map(|number| self.port(number)).collect()
    }

    pub(super) fn port(&self, number: u8) -> io::Result<Port> {
        let port = self.query_port(number)?;
        let active = port.state == IBV_PORT_ACTIVE;
        let ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        // The GID table of a port that is down means nothing, and `sgid_index` is one byte.
        let entries = if active { port.gid_tbl_len as usize } else { 0 };
        let indices = (0..=u8::MAX).take(entries);
        Ok(Port {
            device: self.name.clone(),
            number,
            active,
            software: self.attributes.vendor_id == RXE_VENDOR_ID,
            rate: rate(port.active_width, port.active_speed),
            mtu: 128 << port.active_mtu.clamp(1, 5),
            max_message: port.max_msg_sz as usize,
            lid: port.lid,
            needs_gid: port.flags & IBV_QPF_GRH_REQUIRED != 0,
            gids: indices.filter_map(|index| self.gid(number, index, ethernet)).collect(),
        })
    }

    /// `None` for an entry that is empty, or belongs to another network namespace.
    fn gid(&self, port: u8, index: u8, ethernet: bool) -> Option<Gid> {
        let (address, kind) = self.query_gid(port, index).ok()?;
        let fabric = match kind {
            // An unused InfiniBand entry may hold the subnet prefix alone.
            _ if !ethernet && address[8..] == [0; 8] => return None,
            _ if !ethernet => Fabric::InfiniBand,
            sys::IBV_GID_TYPE_ROCE_V1 => Fabric::RoceV1,
            sys::IBV_GID_TYPE_ROCE_V2 => Fabric::RoceV2,
            _ => return None,
        };
        Some(Gid { index, address: address.into(), fabric })
    }
}

/// A port's rate in Mbit/s, from `active_width` and `active_speed`, which each have one bit set.
fn rate(width: u8, speed: u8) -> u32 {
    const LANES: [u32; 5] = [1, 4, 8, 12, 2];
    const PER_LANE: [u32; 8] = [2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    let decode = |table: &[u32], code: u8| table.get(code.trailing_zeros() as usize).copied();
    decode(&LANES, width).unwrap_or(0) * decode(&PER_LANE, speed).unwrap_or(0)
}
