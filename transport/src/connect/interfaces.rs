//! The addresses at which an endpoint listens for other machines.

use std::net::IpAddr;

use nix::net::if_::InterfaceFlags;

/// Each takes a socket, and a connecting peer tries them all.
const MOST_ADDRESSES: usize = 16;

/// The name of an interface, and one of its addresses.
pub(crate) type Interface = (String, IpAddr);

/// Those that `RINGBELL_INTERFACE` names, or else all that may lead to another machine.
pub(crate) fn usable(wanted: Option<&str>) -> Result<Vec<Interface>, String> {
    let entries = nix::ifaddrs::getifaddrs()
        .map_err(|error| format!("cannot list the network interfaces: {error}"))?;
    let up = entries.filter(|entry| entry.flags.contains(InterfaceFlags::IFF_UP));
    let present = up.filter_map(|entry| {
        let address = entry.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        // A link-local address is useless to a peer, which does not know the interface to use.
        let v6 = address.as_sockaddr_in6().map(|address| address.ip());
        let v6 = v6.filter(|address| !address.is_unicast_link_local()).map(IpAddr::from);
        Some((entry.interface_name, v4.or(v6)?))
    });
    choose(present.collect(), wanted)
}

fn choose(present: Vec<Interface>, wanted: Option<&str>) -> Result<Vec<Interface>, String> {
    let mut chosen = present.clone();
    chosen.retain(|interface| match wanted {
        Some(list) => list.split(',').any(|entry| is_named(interface, entry.trim())),
        None => !interface.1.is_loopback(),
    });
    // Those of bridges and containers come late in the kernel's list.
    chosen.sort_by_key(|(_, address)| address.is_ipv6());
    chosen.truncate(MOST_ADDRESSES);
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    let each = present.iter().map(|(name, address)| format!("{name} ({address})"));
    let present = each.collect::<Vec<_>>().join(", ");
    Err(match wanted {
        Some(list) => format!(
            "RINGBELL_INTERFACE={list} names no interface that is up and has an address; correct \
             it or unset it. This machine has: {present}"
        ),
        None => format!(
            "no network interface leads to other machines; bring one up, or name one in \
             RINGBELL_INTERFACE. This machine has: {present}"
        ),
    })
}

/// By its name, its address, or a subnet such as `192.0.2.0/24`.
fn is_named((name, address): &Interface, entry: &str) -> bool {
    let (network, prefix) = entry.split_once('/').unwrap_or((entry, "128"));
    let common_bits = match (network.parse(), address) {
        (Ok(IpAddr::V4(network)), IpAddr::V4(address)) if network != *address => {
            (network.to_bits() ^ address.to_bits()).leading_zeros()
        }
        (Ok(IpAddr::V4(_)), IpAddr::V4(_)) => 128,
        (Ok(IpAddr::V6(network)), IpAddr::V6(address)) => {
            (network.to_bits() ^ address.to_bits()).leading_zeros()
        }
        _ => return name.eq_ignore_ascii_case(entry),
    };
    prefix.parse().is_ok_and(|prefix: u32| common_bits >= prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(wanted: Option<&str>) -> Result<String, String> {
        let present = [
            ("lo", "127.0.0.1"),
            ("ib0", "2001:db8::7"),
            ("eth0", "192.0.2.7"),
            ("br0", "203.0.113.1"),
        ];
        let present = present.map(|(name, address)| (name.to_owned(), address.parse().unwrap()));
        let names = choose(present.into(), wanted)?.into_iter().map(|(name, _)| name);
        Ok(names.collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn interfaces_are_named_as_people_name_them() {
        assert_eq!(chosen(None).unwrap(), "eth0 br0 ib0");
        for (wanted, names) in [
            ("ETH0", "eth0"),
            ("ib0 , lo", "lo ib0"),
            ("192.0.2.7", "eth0"),
            ("192.0.2.0/24", "eth0"),
            ("2001:db8::/32,absent", "ib0"),
        ] {
            assert_eq!(chosen(Some(wanted)).unwrap(), names);
        }
        for wanted in ["eth", "192.0.2.8", "192.0.2.8/29", "192.0.2.0/x"] {
            let error = chosen(Some(wanted)).unwrap_err();
            assert!(error.contains(wanted) && error.contains("eth0 (192.0.2.7)"), "{error}");
        }
    }
}
