//! Our devices and GIDs against those that `ibv_devinfo` lists. Run these under `ci/rxe`.

use std::net::Ipv6Addr;
use std::process::Command;

use ringbell_transport::verbs::{self, Choice, Device, Fabric};

/// Device, port, index, address and fabric.
type Entry = (String, u8, u8, Ipv6Addr, Fabric);

fn their_entries() -> Vec<Entry> {
    let mut entries = Vec::new();
    let output = Command::new("ibv_devinfo").arg("-v").output().expect("ibv_devinfo is installed");
    let (mut device, mut port) = ("", 0);
    for line in str::from_utf8(&output.stdout).unwrap().lines() {
        let Some((name, value)) = line.split_once(':') else { continue };
        let (name, value) = (name.trim(), value.trim());
        if name == "hca_id" {
            device = value;
        } else if name == "port" {
            port = value.parse().unwrap();
        } else if let Some(index) = name.strip_prefix("GID[") {
            let (address, fabric) = match value.split_once(", ") {
                None => (value, Fabric::InfiniBand),
                Some((address, "RoCE v2")) => (address, Fabric::RoceV2),
                Some((address, _)) => (address, Fabric::RoceV1),
            };
            let index = index.trim_matches([' ', ']']).parse().unwrap();
            entries.push((device.to_owned(), port, index, address.parse().unwrap(), fabric));
        }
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
