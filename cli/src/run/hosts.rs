//! Lists of hosts in Hydra's and Open MPI's forms, and which names mean this machine.

use std::fs::{self, File};
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

const LONGEST_FILE: usize = 4 << 20;
const FORMS: &str = "HOST, HOST:SLOTS or HOST slots=SLOTS";
/// The keys that give the slots. Without the first three, Open MPI takes the maximum.
const SLOTS: [&str; 3] = ["slots", "cpu", "count"];
const MAX_SLOTS: [&str; 4] = ["max_slots", "max-slots", "slots_max", "slots-max"];
/// The keys that say how to reach a host or bind on it.
const IGNORED: [&str; 6] = ["binding", "ifhn", "user", "username", "port", "core"];

#[derive(Debug, PartialEq)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) slots: usize,
}

/// The hosts of the lists, or if there are none, of the file.
pub(super) fn read(lists: &[String], file: Option<&Path>) -> Result<Vec<Host>, String> {
    let (source, hosts) = match (lists, file) {
        ([], None) => return Ok(Vec::new()),
        ([], Some(file)) => {
            let source = format!("the host file {}", file.display());
            (source, read_file(file).and_then(|text| parse_file(&text)))
        }
        _ => {
            let entries = lists.iter().flat_map(|list| list.split(','));
            let entries = entries.filter(|entry| !entry.trim().is_empty());
            ("-host".into(), entries.map(parse_entry).collect())
        }
    };
    match hosts {
        Ok(hosts) if hosts.is_empty() => Err(format!("{source} names no host; write {FORMS}")),
        hosts => hosts.map(merged).map_err(|fault| format!("cannot use {source}: {fault}")),
    }
}

/// Adds up the entries of one host that follow each other. PBS writes one for each slot.
fn merged(hosts: Vec<Host>) -> Vec<Host> {
    let runs = hosts.chunk_by(|host, next| host.name == next.name);
    runs.map(|run| Host { name: run[0].name.clone(), slots: slots(run).unwrap_or(0) }).collect()
}

/// How many ranks the hosts ask for, if there are hosts.
pub(super) fn slots(hosts: &[Host]) -> Option<usize> {
    hosts.iter().map(|host| host.slots).reduce(|all, more| all + more)
}

fn read_file(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_FILE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("{error}; check the path"))?;
    match bytes.len() {
        ..=LONGEST_FILE if bytes.contains(&0) => {
            Err("it is binary or UTF-16; save it as UTF-8".into())
        }
        ..=LONGEST_FILE => Ok(String::from_utf8_lossy(&bytes).into()),
        _ => Err("it is longer than 4 MiB; check the path".into()),
    }
}

fn parse_file(text: &str) -> Result<Vec<Host>, String> {
    // Files that were joined have a byte order mark each.
    let text = text.replace('\u{feff}', "").replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(without_comment).zip(1..);
    let entries = lines.filter(|(line, _)| !line.is_empty());
    entries
        .map(|(line, number)| {
            parse_entry(line).map_err(|fault| format!("in line {number}, {fault}"))
        })
        .collect()
}

fn without_comment(line: &str) -> &str {
    // Open MPI takes `//` too.
    line.split('#').flat_map(|text| text.split("//")).next().unwrap_or_default().trim()
}

fn parse_entry(entry: &str) -> Result<Host, String> {
    let fault = || format!("{:?} is not {FORMS}", format!("{:.80}", entry.trim()));
    let count = |text: &str| text.parse::<u32>().ok().filter(|&count| count > 0).ok_or_else(fault);
    let tighten = |text: &str, sign| Vec::from_iter(text.split(sign).map(str::trim)).join(sign);
    // More colons are an IPv6 address, which may end in one.
    let colon = if entry.matches(':').count() == 1 { ":" } else { "=" };
    let tight = tighten(&tighten(entry, "="), colon);
    let mut words = tight.split_whitespace();

    let host = words.next().unwrap_or_default();
    let host = host.split_once('@').map_or(host, |(_user, host)| host);
    let (name, mut slots) = match host.rsplit_once(':') {
        Some((name, slots)) if address(host).is_none() => (name, Some(count(slots)?)),
        _ => (host, None),
    };
    let is_name = name.starts_with(|letter: char| letter.is_ascii_alphanumeric())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    if !is_name && address(name).is_none() {
        return Err(fault());
    }
    let mut most = None;
    for word in words {
        let (key, value) = word.split_once('=').ok_or_else(fault)?;
        match &*key.to_ascii_lowercase() {
            key if SLOTS.contains(&key) => slots = Some(count(value)?),
            key if MAX_SLOTS.contains(&key) => most = Some(count(value)?),
            key if IGNORED.contains(&key) => {}
            _ => return Err(fault()),
        }
    }
    Ok(Host { name: name.into(), slots: slots.or(most).unwrap_or(1) as usize })
}

fn address(name: &str) -> Option<IpAddr> {
    name.trim_start_matches('[').trim_end_matches(']').parse().ok()
}

/// The names and addresses of this machine. They come from no name server, which could be slow.
pub(super) struct ThisMachine {
    names: Vec<String>,
    addresses: Vec<IpAddr>,
}

impl ThisMachine {
    pub(super) fn find() -> Self {
        let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
        let addresses = interfaces.filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
            v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
        });
        let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let names = [own].into_iter().chain(std::env::var("SLURMD_NODENAME"));
        let table = fs::read("/etc/hosts").unwrap_or_default();
        Self::new(names.collect(), addresses.collect(), &String::from_utf8_lossy(&table))
    }

    /// `table` is in the form of `/etc/hosts`.
    fn new(names: Vec<String>, addresses: Vec<IpAddr>, table: &str) -> Self {
        let mut this = Self { names, addresses };
        this.names.push("localhost".into());
        for line in table.lines() {
            let mut words = without_comment(line).split_whitespace();
            if words.next().and_then(address).is_some_and(|address| this.has(address)) {
                this.names.extend(words.map(String::from));
            }
        }
        this
    }

    fn has(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses.contains(&address)
    }

    /// A name with no domain matches that name in any domain.
    pub(super) fn is(&self, host: &str) -> bool {
        let abbreviates = |short: &str, long: &str| {
            long.split('.').next().is_some_and(|label| label.eq_ignore_ascii_case(short))
        };
        let host = host.trim_end_matches('.');
        let is_host = |name: &String| {
            name.eq_ignore_ascii_case(host) || abbreviates(name, host) || abbreviates(host, name)
        };
        address(host).map_or_else(|| self.names.iter().any(is_host), |address| self.has(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_of_both_forms_give_a_name_and_slots() {
        for (entry, name, slots) in [
            ("node-1.example", "node-1.example", 1),
            ("a:4 binding=user:0,1 ifhn=a-ib", "a", 4),
            ("a : 4", "a", 4),
            ("me@a\tslots = 2  max_slots=8", "a", 2),
            ("a max-slots=8", "a", 8),
            ("10.0.0.1:3", "10.0.0.1", 3),
            ("::1", "::1", 1),
            ("fd00:: slots=2", "fd00::", 2),
            ("[::1]:2", "[::1]", 2),
        ] {
            assert_eq!(parse_entry(entry), Ok(Host { name: name.into(), slots }));
        }
        for entry in
            ["a 4", "a,b", "a:", "a:0", "a:-1", ":2", "-a", "a slot=2", "a slots=x", "$(a)"]
        {
            assert!(parse_entry(entry).unwrap_err().contains(entry), "{entry}");
        }
    }

    #[test]
    fn a_file_may_be_saved_in_any_way() {
        for end in ["\n", "\r\n", "\r"] {
            let text =
                ["\u{feff}# two hosts", "", " a:2 # first", "\t", "b slots=3 // last"].join(end);
            assert_eq!(slots(&parse_file(&text).unwrap()), Some(5));
            assert!(parse_file(&format!("{text}{end}c d")).unwrap_err().starts_with("in line 6,"));
        }
    }

    #[test]
    fn this_machine_is_known_by_its_names_and_addresses() {
        let table = "192.0.2.1 node1-ib # node2\n192.0.2.2 node2\n";
        let addresses = vec![address("192.0.2.1").unwrap()];
        let this = ThisMachine::new(vec!["node1.site".into()], addresses, table);
        for host in
            "NODE1 node1.site. node1-ib localhost.localdomain 127.0.1.1 [::1] 192.0.2.1".split(' ')
        {
            assert!(this.is(host), "{host}");
        }
        for host in ["node2", "node10", "node1.elsewhere", "192.0.2.2"] {
            assert!(!this.is(host), "{host}");
        }
    }
}
