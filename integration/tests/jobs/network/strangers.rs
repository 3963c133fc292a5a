//! Calls from outside the job.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use ringbell_integration::{Link, await_post, on_every_link, post};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{listeners, own_sockets};
use crate::environment::exercise;

on_every_link!(strangers_are_dropped_hear_nothing_and_disturb_nothing);

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// Where this rank's peers call it.
fn own_address(link: Link) -> String {
    if link == Link::Tcp {
        return listeners()[0].to_string();
    }
    let mut names = own_sockets("unix", 6).into_iter().filter_map(|row| row.into_iter().nth(7));
    names.find(|name| name.starts_with("@ringbell-")).unwrap()
}

fn call(address: &str) -> Box<dyn Stream> {
    let Some(name) = address.strip_prefix('@') else {
        return Box::new(TcpStream::connect(address).unwrap());
    };
    Box::new(UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap())
}

/// Returns once the rank has hung up.
fn assert_dropped(mut stranger: Box<dyn Stream>) {
    assert_eq!(stranger.read(&mut [0; 64]).unwrap_or(0), 0);
}

/// Rank 0 plays more strangers than rank 2 has descriptors, and then connects to it.
fn strangers_are_dropped_hear_nothing_and_disturb_nothing(link: Link) {
    link.job(3).run(|link| {
        let world = ringbell::init().unwrap();
        if world.rank() == 2 {
            let limit = Rlimit { current: Some(100), ..getrlimit(Resource::Nofile) };
            setrlimit(Resource::Nofile, limit).unwrap();
            post("address", &own_address(link));
        }
        let mut silent = Vec::new();
        if world.rank() == 0 {
            let (address, mut random) = (await_post("address"), fastrand::Rng::with_seed(1));
            silent.extend((0..link.pick(300, 150)).map(|_| call(&address)));
            for length in [48, 49, 4096, 1 << 20] {
                let (mut garbage, mut stranger) = (vec![0; length], call(&address));
                random.fill(&mut garbage);
                let _ = stranger.write_all(&garbage);
                assert_dropped(stranger);
            }
            call(&address).write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            silent.drain(..100).for_each(assert_dropped);
            post("flooded", "");
        }
        await_post("flooded");
        exercise(&world, Link::Tcp).unwrap();
        drop(world);
        silent.into_iter().for_each(assert_dropped);
    });
}
