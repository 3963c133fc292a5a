//! The tcp link on one machine.

use std::net::Ipv4Addr;

use ringbell_integration::{Link, argument, await_post, on_every_link, post, until};

use super::{exercise_machines, listeners, own_sockets};

on_every_link!(one_machine_listens_on_loopback_at_most, posed_machines_mix_two_links);

fn one_machine_listens_on_loopback_at_most(link: Link) {
    let unneeded = if link == Link::Tcp { "tcp+shm" } else { "" };
    for (name, count) in [(link.name(), usize::from(link == Link::Tcp)), (unneeded, 0)] {
        link.job(2).env("RINGBELL_LINK", name).arg(count).run(|_| {
            let world = ringbell::init().unwrap();
            world.barrier().unwrap();
            let addresses: Vec<_> = listeners().iter().map(|address| address.ip()).collect();
            assert_eq!(addresses, vec![Ipv4Addr::LOCALHOST; argument(0)]);
        });
    }
}

fn posed_machines_mix_two_links(link: Link) {
    let links = link.pick("shm".into(), format!("{}+shm", link.name()));
    link.job(5).env("RINGBELL_LINK", links).env("RINGBELL_RANKS_PER_MACHINE", "2").run(|link| {
        let world = ringbell::init().unwrap();
        exercise_machines(&world, |rank| rank / 2).unwrap();
        assert_eq!(!own_sockets("tcp", 9).is_empty(), link == Link::Tcp);
        assert_eq!(world.counters().work_requests > 0, link.is_verbs());
    });
}

/// More than the kernel buffers, in messages that do not wait for their receives.
const MESSAGES: usize = 3;
const LENGTH: usize = 6 << 20;

fn message(rank: usize, number: usize) -> Vec<u8> {
    let mut bytes = vec![0; LENGTH];
    fastrand::Rng::with_seed((rank * MESSAGES + number) as u64).fill(&mut bytes);
    bytes
}

#[test]
fn what_full_sockets_did_not_take_arrives_while_its_sender_computes_or_finishes() {
    for finishes in [false, true] {
        let job = Link::Tcp.job(2).env("RINGBELL_RING_SIZE", "32M");
        job.env("RINGBELL_EAGER_LIMIT", "8M").arg(finishes).run(|_| {
            let world = ringbell::init().unwrap();
            let (rank, peer) = (world.rank(), 1 - world.rank());
            // Both send, and neither reads, until both have sent all.
            (0..MESSAGES).for_each(|n| world.send(&message(rank, n), peer, 0).unwrap());
            post(&format!("sent by {rank}"), "");
            await_post(&format!("sent by {peer}"));
            if rank == 0 && argument(0) {
                return;
            } else if rank == 0 {
                await_post("received");
            }
            let mut received = vec![0_u8; LENGTH];
            for number in 0..MESSAGES {
                world.recv(&mut received, peer, 0).unwrap();
                assert!(received == message(peer, number));
            }
            if rank == 1 {
                post("received", "");
            }
        });
    }
}

#[test]
fn ranks_that_all_call_each_other_at_once_keep_one_connection_for_data() {
    Link::Tcp.job(6).run(|_| {
        let world = ringbell::init().unwrap();
        let (rank, size) = (world.rank(), world.size());
        // In each round, the two ranks of every pair call each other.
        for peer in (0..size).map(|round| (size + round - rank) % size) {
            world.send_recv(&[0_u8], peer, &mut [0_u8], peer, 0).unwrap();
        }
        // Beside those, one to watch each peer, two for the chain, and the listener.
        until(|| own_sockets("tcp", 9).len() <= 2 * (size - 1) + 3);
        world.barrier().unwrap();
    });
}
