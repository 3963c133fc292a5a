//! Our devices and GIDs against those that the `ibverbs` crate sees. Run these under `ci/rxe`.

use std::net::Ipv6Addr;

use ringbell_transport::verbs::{self, Choice, Device, Fabric};

/// Device, port, index, address and fabric.
type Entry = (String, u8, u8, Ipv6Addr, Fabric);

fn their_entries() -> Vec<Entry> {
    let mut entries = Vec::new();
    for device in &ibverbs::devices().unwrap() {
        let name = device.name().unwrap().to_str().unwrap();
        // That crate opens only devices whose first port is up.
        let Ok(context) = device.open() else { continue };
        entries.extend(context.gid_table().iter().map(|entry| {
            let fabric = match entry.gid_type {
                rdma_sys::IBV_GID_TYPE_IB => Fabric::InfiniBand,
                rdma_sys::IBV_GID_TYPE_ROCE_V1 => Fabric::RoceV1,
                rdma_sys::IBV_GID_TYPE_ROCE_V2 => Fabric::RoceV2,
                other => panic!("unknown GID type {other}"),
            };
            let (port, index) = (entry.port_num as u8, entry.gid_index as u8);
            let (high, low) = (entry.gid.subnet_prefix(), entry.gid.interface_id());
            let address = Ipv6Addr::from(u128::from(high) << 64 | u128::from(low));
            (name.to_owned(), port, index, address, fabric)
        }));
    }
    assert!(!entries.is_empty(), "there is no active RDMA device");
    entries.sort();
    entries
}

#[test]
#[ignore = "needs an RDMA device"]
fn we_find_the_same_devices_and_gids() {
    let mut ours = Vec::new();
    for port in verbs::ports().unwrap() {
        for gid in port.gids {
            let device = port.device.clone();
            ours.push((device, port.number, gid.index, gid.address, gid.fabric));
        }
    }
    ours.sort();
    assert_eq!(ours, their_entries());
}

#[test]
#[ignore = "needs an RDMA device"]
fn each_gid_opens_when_asked_for() {
    for (device, port, index, address, fabric) in their_entries() {
        let address = address.to_canonical();
        let expected = format!("{device} port {port}, GID {index} ({address}, {fabric})");
        let choice = Choice {
            device: Some(device),
            port: Some(port),
            gid_index: Some(index),
            ..Choice::default()
        };
        let opened = Device::open(&choice).unwrap().to_string();
        assert!(opened.starts_with(&expected), "{opened}, not {expected}");
    }
}

#[test]
#[ignore = "needs an RDMA device with an IPv4 address"]
fn unasked_we_take_roce_v2_over_ipv4() {
    let (device, port, index, ..) = their_entries()
        .into_iter()
        .find(|(.., address, fabric)| {
            *fabric == Fabric::RoceV2 && address.to_ipv4_mapped().is_some()
        })
        .expect("no device has an IPv4 address");
    let expected = format!("{device} port {port}, GID {index} (");
    let choice = Choice { device: Some(device), ..Choice::default() };
    let opened = Device::open(&choice).unwrap().to_string();
    assert!(opened.starts_with(&expected), "{opened}, not {expected}");
}
