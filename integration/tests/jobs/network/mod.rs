//! Jobs on several links and several machines, and who may call them.

mod deaths;
mod machines;
mod sockets;
mod strangers;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use ringbell::{Communicator, Operation, Result, op};
use ringbell_integration::Link;

use crate::environment::exercise;

/// The rows of a table in `/proc/net` that describe sockets of this process.
fn own_sockets(table: &str, inode_column: usize) -> Vec<Vec<String>> {
    let files = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let own: HashSet<_> = files.filter_map(|file| fs::read_link(file.path()).ok()).collect();
    // It is read in pieces while others change it, so one reading may skip or repeat a row.
    let read = || fs::read_to_string(format!("/proc/self/net/{table}")).unwrap_or_default();
    let table = read() + &read();
    let rows =
        table.lines().map(|row| row.split_whitespace().map(String::from).collect::<Vec<_>>());
    let is_own = |inode: &str| own.contains(Path::new(&format!("socket:[{inode}]")));
    let by_inode = rows.map(|row| (row[inode_column].clone(), row));
    let by_inode: HashMap<_, _> = by_inode.filter(|(inode, _)| is_own(inode)).collect();
    by_inode.into_values().collect()
}

/// Where this process listens for TCP.
fn listeners() -> Vec<SocketAddr> {
    const LISTENING: &str = "0A";
    let rows = ["tcp", "tcp6"].into_iter().flat_map(|table| own_sockets(table, 9));
    let address = |row: Vec<String>| {
        let (words, port) = row[1].split_once(':').unwrap();
        let word = |at| u32::from_str_radix(&words[at..at + 8], 16).unwrap().to_ne_bytes();
        let bytes: Vec<u8> = (0..words.len()).step_by(8).flat_map(word).collect();
        let address = match <[u8; 4]>::try_from(&bytes[..]) {
            Ok(bytes) => IpAddr::from(bytes),
            Err(_) => <[u8; 16]>::try_from(bytes).unwrap().into(),
        };
        SocketAddr::new(address, u16::from_str_radix(port, 16).unwrap())
    };
    rows.filter(|row| row[3] == LISTENING).map(address).collect()
}

/// Messages and collectives work, and ranks share memory just where `machine` is equal.
fn exercise_machines(world: &Communicator, machine: impl Fn(usize) -> usize) -> Result<()> {
    exercise(world, Link::Tcp)?;
    let (rank, size) = (world.rank(), world.size());
    let here = world.split_by_machine()?;
    let local_ranks = (0..size).filter(|&other| machine(other) == machine(rank));
    let expected: u64 = local_ranks.map(|other| 1 << other).sum();
    // Often enough for the ranks of a machine to set up their shared segment.
    for root in (0..size).cycle().take(12) {
        let (mut members, mut all, mut word) = ([1_u64 << rank], [1_u64 << rank], [rank as u64]);
        here.allreduce(&mut members, op::Sum)?;
        world.allreduce(&mut all, op::Sum)?;
        world.broadcast(&mut word, root)?;
        let mut gathered = vec![0; size];
        world.run(Operation::allgather(&[rank as u64], &mut gathered))?;
        assert_eq!((members, all, word), ([expected], [(1 << size) - 1], [root as u64]));
        assert!(gathered.into_iter().eq(0..size as u64));
    }
    Ok(())
}
