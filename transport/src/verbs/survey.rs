//! Opens this machine's devices and reads their ports and GIDs.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{io, mem, slice};

use super::library::{Handle, Library, created, succeeded};
use super::sys::ibv_port_state::IBV_PORT_ACTIVE;
use super::sys::ibv_transport_type::IBV_TRANSPORT_IB;
use super::{Choice, Fabric, Gid, Port, Result, sys};

// `rdma-sys` has no names for these.
const IBV_LINK_LAYER_ETHERNET: u8 = 2;
const IBV_QPF_GRH_REQUIRED: u8 = 1;
const RXE_VENDOR_ID: u32 = 0xff_ffff;

const NO_DEVICE: &str = "`ringbell doctor` or `ibv_devinfo` tells what is missing";

/// An open device.
pub(super) struct Adapter {
    pub library: &'static Library,
    pub name: String,
    pub context: Handle<sys::ibv_context>,
    pub attributes: sys::ibv_device_attr,
}

/// Every port of every device that we could use, active or not.
pub fn ports() -> Result<Vec<Port>> {
    Ok(survey(&Choice::default())?.1)
}

/// Opens the device that `choice` names, or else all of them, and describes their ports.
pub(super) fn survey(choice: &Choice) -> Result<(Vec<Adapter>, Vec<Port>)> {
    let library = Library::get()?;
    let mut count = 0;
    // SAFETY: `count` is writable.
    let list = created(unsafe { (library.ibv_get_device_list)(&mut count) })
        .map_err(|error| format!("this machine has no RDMA device ({error}); {NO_DEVICE}"))?;
    // SAFETY: the list holds `count` devices, each with a terminated name, until it is freed.
    let mut devices: Vec<_> = unsafe {
        let devices = slice::from_raw_parts(list.as_ptr(), count as usize).iter();
        devices
            .map(|&device| (device, CStr::from_ptr((*device).name.as_ptr())))
            .map(|(device, name)| (device, name.to_string_lossy().into_owned()))
            .collect()
    };
    // When no name matches, the others are opened so that the error can describe them.
    if devices.iter().any(|(_, name)| choice.allows_device(name)) {
        devices.retain(|(_, name)| choice.allows_device(name));
    }

    let (mut adapters, mut ports, mut problems) = (Vec::new(), Vec::new(), String::new());
    for (device, name) in devices {
        // SAFETY: the list is not freed yet.
        let opened = unsafe { Adapter::open(library, device, &name) };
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
    // SAFETY: open devices outlive the list, and we keep no other.
    unsafe { (library.ibv_free_device_list)(list.as_ptr()) };

    if ports.is_empty() {
        return Err(format!("found no usable RDMA device{problems}; {NO_DEVICE}"));
    }
    Ok((adapters, ports))
}

impl Adapter {
    /// # Safety
    /// `device` is an entry of a device list that has not been freed.
    unsafe fn open(
        library: &'static Library,
        device: *mut sys::ibv_device,
        name: &str,
    ) -> io::Result<Self> {
        // SAFETY: the device is live, closing undoes opening, and the attributes are integers.
        unsafe {
            // iWARP connects only through rdma_cm, and the others have no reliable connections.
            if (*device).transport_type != IBV_TRANSPORT_IB {
                return Err(io::Error::other("it is neither InfiniBand nor RoCE"));
            }
            let context = Handle::new((library.ibv_open_device)(device), library.ibv_close_device)?;
            let mut attributes = mem::zeroed();
            succeeded((library.ibv_query_device)(context.as_ptr(), &mut attributes))?;
            Ok(Self { library, name: name.into(), context, attributes })
        }
    }

    fn ports(&self) -> io::Result<Vec<Port>> {
        let numbers = 1..=self.attributes.phys_port_cnt;
        numbers.map(|number| self.port(number)).collect()
    }

    fn port(&self, number: u8) -> io::Result<Port> {
        // SAFETY: the attributes are integers, and begin with what this function fills.
        let port = unsafe {
            let mut port: sys::ibv_port_attr = mem::zeroed();
            let out = (&raw mut port).cast();
            succeeded((self.library.ibv_query_port)(self.context.as_ptr(), number, out))?;
            port
        };
        let active = port.state == IBV_PORT_ACTIVE;
        let ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        // The table of a port that is down means nothing, and a route has one byte for the index.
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

    /// An entry of a port's table of partition keys, or `None` past its end.
    pub fn partition_key(&self, port: u8, index: u16) -> Option<u16> {
        let (query, mut key) = (self.library.ibv_query_pkey, 0);
        // SAFETY: the context is live, and `key` is writable.
        succeeded(unsafe { query(self.context.as_ptr(), port, index.into(), &mut key) }).ok()?;
        Some(u16::from_be(key))
    }

    /// `None` for an entry that is empty, or belongs to another network namespace.
    fn gid(&self, port: u8, index: u8, ethernet: bool) -> Option<Gid> {
        // SAFETY: the entry is integers, and the function is told its size.
        let (address, kind) = unsafe {
            let mut entry: sys::ibv_gid_entry = mem::zeroed();
            let status = (self.library._ibv_query_gid_ex)(
                self.context.as_ptr(),
                port.into(),
                index.into(),
                &mut entry,
                0,
                size_of::<sys::ibv_gid_entry>(),
            );
            succeeded(status).ok()?;
            (entry.gid.raw, entry.gid_type)
        };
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

/// Mbit/s, from two codes that each have one bit set.
fn rate(width: u8, speed: u8) -> u32 {
    const LANES: [u32; 5] = [1, 4, 8, 12, 2];
    const PER_LANE: [u32; 8] = [2500, 5000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000];
    let decode = |table: &[u32], code: u8| table.get(code.trailing_zeros() as usize).copied();
    decode(&LANES, width).unwrap_or(0) * decode(&PER_LANE, speed).unwrap_or(0)
}
