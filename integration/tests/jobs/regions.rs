//! Regions between nodes: every byte against a naive model, mistakes, and peers that stop or die.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use ringbell_integration::sim::Fabric;
use ringbell_integration::{Job, Link, argument, on_every_link, until};
use ringbell_transport::{
    Access, Datatype, Error, Failed, Node, Peer, Plain, RegionKey, Selection,
};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

on_every_link!(
    accesses_match_a_naive_model,
    mistakes_are_errors_and_leave_the_connection_usable,
    atomics_lose_no_update_across_links,
    dropped_and_forgotten_things_are_safe,
    a_region_comes_back_from_a_peer_that_is_stopped_or_dead,
);

const LONG: usize = 1 << 20;

fn process(link: Link) -> Job {
    link.job(1).without_launcher().env("RINGBELL_SECRET", "secret")
}

fn listen() -> Node {
    Node::builder().listen("127.0.0.1:0").wait().unwrap()
}

/// Gives the server's handle, and the client's.
fn connect(server: &Node, client: &Node) -> [Peer; 2] {
    let to_server = client.connect(server.local_addr().unwrap()).wait().unwrap();
    [server.accept().wait().unwrap(), to_server]
}

fn nodes() -> ([Node; 2], [Peer; 2]) {
    let nodes = [listen(), Node::builder().node().unwrap()];
    let peers = connect(&nodes[0], &nodes[1]);
    (nodes, peers)
}

fn random(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// Where `count` pieces of `len` bytes start, in any order, with none in another.
fn starts(rng: &mut Rng, within: Range<usize>, count: usize, len: usize) -> Vec<usize> {
    let stride = rng.usize(len..=within.len() / count);
    let first = within.start + rng.usize(..=within.len() - count * stride);
    let mut starts = Vec::from_iter((0..count).map(|index| first + index * stride));
    if rng.bool() {
        rng.shuffle(&mut starts);
    }
    starts
}

/// A selection within a part of the region, the length of its buffer, and each byte's two indices.
fn select(rng: &mut Rng, part: Range<usize>) -> (Selection, usize, Vec<(usize, usize)>) {
    let most = part.len() >> rng.usize(..12);
    let bytes = |starts: Vec<usize>, len| starts.into_iter().flat_map(move |it| it..it + len);
    let sides = [(); 2].map(|()| rng.usize(1..=most.isqrt()));
    let [count, len] = if rng.bool() { sides } else { [1 + sides[0] % 4, most / 4] };
    let room = 2 * count * len;
    match rng.usize(..3) {
        0 => {
            let len = if rng.u8(..8) == 0 { 0 } else { rng.usize(..=most) };
            let offset = rng.usize(part.start..=part.end - len);
            (offset.into(), len, (offset..).zip(0..len).collect())
        }
        1 => {
            let (theirs, ours) = (starts(rng, part, count, len), starts(rng, 0..room, count, len));
            let pages = Selection::pages(len, theirs.iter().copied().zip(ours.iter().copied()));
            (pages.unwrap(), room, bytes(theirs, len).zip(bytes(ours, len)).collect())
        }
        _ => {
            // Rows on one side, and as many bytes in columns on the other.
            let (stride, byte) = (rng.usize(len..=part.len() / count), u8::datatype());
            let rows = Datatype::vector(count, len, stride as isize, &byte).unwrap();
            let columns = Datatype::vector(len, count, 2 * count as isize, &byte).unwrap();
            let theirs = bytes((0..count).map(|row| part.start + row * stride).collect(), len);
            let ours = bytes((0..len).map(|column| 1 + column * 2 * count).collect(), count);
            let layouts = Selection::layouts((part.start, &rows), (1, &columns));
            (layouts.unwrap(), room, theirs.zip(ours).collect())
        }
    }
}

/// Returns whether they were RDMA.
fn random_accesses(link: Link) -> bool {
    const PARTS: usize = 4;
    let (usual, part) = if link == Link::Verbs { (2, 80_000) } else { (6, 300_000) };
    let ([server, client], [to_client, peer]) = nodes();
    for seed in 0..env::var("REGION_SEEDS").map_or(usual, |count| count.parse().unwrap()) {
        let rng = &mut Rng::with_seed(seed);
        let mut model = random(rng, PARTS * part);
        let region = server.expose(model.clone(), Access::ReadWrite).unwrap();
        let key = RegionKey::from_bytes(&region.key().to_bytes()).unwrap();
        for _ in 0..4 {
            let (offset, own) = (rng.usize(..part), random(rng, 100));
            region.copy_from(offset, &own).unwrap();
            model[offset..][..own.len()].copy_from_slice(&own);
            let start = |index: usize| {
                let (at, len, indices) = select(rng, index * part..(index + 1) * part);
                let (buffer, way) = (random(rng, len), rng.usize(..3));
                let mut expected = buffer.clone();
                for (theirs, ours) in indices {
                    match way {
                        0 => expected[ours] = model[theirs],
                        _ => model[theirs] = buffer[ours],
                    }
                }
                let access = match way {
                    0 => peer.read(&key, at, buffer),
                    1 => peer.write(&key, at, buffer),
                    _ => peer.write_notify(&key, at, buffer, index as i32, &seed.to_ne_bytes()),
                };
                (index, access, expected, way == 2)
            };
            let started = Vec::from_iter((0..PARTS).map(start));
            thread::scope(|scope| {
                for (index, access, expected, notifies) in started {
                    scope.spawn(move || assert!(access.wait().unwrap() == expected, "seed {seed}"));
                    if notifies {
                        let (note, _) = to_client.recv(index as i32, 8).wait().unwrap();
                        let mut seen = vec![0; part];
                        region.copy_to(index * part, &mut seen).unwrap();
                        assert!(seen == model[index * part..][..part], "seed {seed}");
                        assert_eq!(note, seed.to_ne_bytes());
                    }
                }
            });
        }
        assert!(region.take_back().wait().unwrap() == model, "seed {seed}");
        let stale = peer.read(&key, 0, [0; 8]).wait();
        assert!(refusal(stale).contains("taken back"), "seed {seed}");
    }
    client.counters().remote_reads + client.counters().remote_writes > 0
}

fn accesses_match_a_naive_model(link: Link) {
    process(link).seconds(600).run(|link| assert_eq!(random_accesses(link), link.is_verbs()));
}

#[test]
fn accesses_work_where_registration_is_refused() {
    process(Link::Sim).run(|link| {
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, sets).unwrap();
        let limit = Some(2 << 20);
        setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
        assert!(!random_accesses(link));
    });
}

#[test]
fn a_served_batch_may_have_half_a_million_pages_and_not_many_more() {
    process(Link::Tcp).run(|_| {
        let ([server, _client], [_to_client, peer]) = nodes();
        let rng = &mut Rng::with_seed(0);
        let region = server.expose(random(rng, 2 * LONG), Access::Read).unwrap();
        let mut read = |count| {
            let offsets = Vec::from_iter((0..count).map(|page| 3 * page + rng.usize(..2)));
            let pages = Selection::pages(1, offsets.iter().copied().zip(0..)).unwrap();
            let expected = Vec::from_iter(offsets.iter().map(|&it| region.as_slice().unwrap()[it]));
            peer.read(&region.key(), pages, vec![0; count]).wait().map(|it| it == expected)
        };
        assert!(refusal(read(600_000)).contains("split the access"));
        assert!(read(500_000).unwrap());
    });
}

fn refusal<T, B>(result: Result<T, Failed<B>>) -> String {
    match result.err().expect("it succeeded").error {
        Error::Access(cause) => cause,
        other => panic!("{other}"),
    }
}

fn mistakes_are_errors_and_leave_the_connection_usable(link: Link) {
    process(link).run(|_| {
        let ([server, client], [to_client, peer]) = nodes();
        let shared = server.expose_shared(Arc::<[u8]>::from(vec![5; LONG])).unwrap();
        let writable = server.expose(vec![0; LONG], Access::ReadWrite).unwrap();
        let foreign = client.expose(vec![0; LONG], Access::ReadWrite).unwrap();
        let [shared_key, key, foreign_key] = [shared.key(), writable.key(), foreign.key()];
        assert!(shared.as_slice() == Some(&vec![5; LONG]) && writable.as_slice().is_none());

        let says = |refusal: String, part| assert!(refusal.contains(part), "{refusal}");
        says(refusal(peer.read(&key, LONG - 7, [0; 8]).wait()), "outside the region");
        says(refusal(peer.write(&key, usize::MAX, [1; 8]).wait()), "outside the region");
        says(refusal(peer.write(&shared_key, 0, [1]).wait()), "read-only");
        says(refusal(peer.fetch_add(&shared_key, 0, 1).wait()), "read-only");
        says(refusal(peer.fetch_add(&key, 4, 1).wait()), "multiple of 8");
        let pages = |offsets: [_; 2]| Selection::pages(8, offsets).unwrap();
        says(refusal(peer.read(&key, pages([(0, 0), (8, 9)]), [0; 16]).wait()), "the buffer");
        says(refusal(peer.write(&key, pages([(0, 0), (4, 8)]), [1; 16]).wait()), "overlap");
        let before_the_start = pages([(0, 0), (usize::MAX - 7, 8)]);
        says(refusal(peer.write(&key, before_the_start, [1; 16]).wait()), "outside the region");
        assert!(RegionKey::from_bytes(b"key").is_err() && shared.copy_from(0, &[1]).is_err());
        assert!(writable.copy_to(LONG, &mut [0]).is_err());

        // Keys with any one field changed, before and after the true ones have been used.
        for _ in 0..2 {
            for (key, byte) in [(key, 0), (key, 9), (key, 16), (shared_key, 24)] {
                let mut bytes = key.to_bytes();
                bytes[byte] ^= 1;
                for key in [RegionKey::from_bytes(&bytes).unwrap(), foreign_key] {
                    let failed = peer.read(&key, 0, vec![9; LONG]).wait().unwrap_err();
                    assert!(failed.buffer.unwrap() == vec![9; LONG]);
                    says(refusal(peer.write_notify(&key, 0, vec![1; LONG], 1, b"").wait()), "key");
                    says(refusal(peer.fetch_add(&key, 0, 1).wait()), "key");
                }
            }
            assert_eq!(peer.read(&shared_key, 0, [0]).wait().unwrap(), [5]);
            assert!(peer.read(&key, 0, vec![9; LONG]).wait().unwrap() == vec![0; LONG]);
        }
        peer.send(2, b"last").wait().unwrap();
        assert_eq!(to_client.recv(None, 8).wait().unwrap().0, b"last");
    });
}

fn atomics_lose_no_update_across_links(link: Link) {
    let job = match link {
        // Nodes that each count as a machine share no memory.
        Link::Sim | Link::Verbs => process(link).env("RINGBELL_RANKS_PER_MACHINE", "1"),
        _ => process(link),
    };
    job.run(|link| {
        const ROUNDS: u64 = 100;
        let server = Node::builder().link("").listen("127.0.0.1:0").wait().unwrap();
        let clients = [link.name(), "tcp"].map(|it| Node::builder().link(it).node().unwrap());
        let peers = clients.each_ref().map(|client| connect(&server, client));
        assert_eq!(peers.each_ref().map(|[peer, _]| peer.link()), [link.name(), "tcp"]);
        let region = server.expose(server.allocate(16).unwrap(), Access::ReadWrite).unwrap();
        let key = &region.key();
        let mut olds = thread::scope(|scope| {
            let threads = peers.each_ref().map(|[_, peer]| {
                scope.spawn(move || {
                    Vec::from_iter((0..ROUNDS).map(|mut guess| {
                        let swap = |old| peer.compare_swap(key, 8, old, old + 1).wait().unwrap();
                        while let Some(old) = Some(swap(guess)).filter(|&old| old != guess) {
                            guess = old;
                        }
                        peer.fetch_add(key, 0, 1).wait().unwrap()
                    }))
                })
            });
            let own = (0..ROUNDS).map(|_| {
                thread::sleep(Duration::from_micros(100));
                region.fetch_add(0, 1).unwrap()
            });
            Vec::from_iter(own.chain(threads.into_iter().flat_map(|it| it.join().unwrap())))
        });
        olds.sort_unstable();
        assert_eq!(olds, Vec::from_iter(0..3 * ROUNDS));
        assert_eq!(region.compare_swap(8, 0, 0).unwrap(), 2 * ROUNDS);
    });
}

fn dropped_and_forgotten_things_are_safe(link: Link) {
    process(link).run(|_| {
        let ([server, _client], [to_client, peer]) = nodes();
        let memory = Arc::<[u8]>::from(vec![5; LONG]);
        let region = server.expose_shared(memory.clone()).unwrap();
        let key = region.key();
        peer.read(&key, 0, [0]).wait().unwrap();
        let reads = [(); 4].map(|()| peer.read(&key, 0, vec![0; LONG]));
        drop(region);
        for result in reads.map(|read| read.wait()) {
            assert!(result.is_err() || result.unwrap() == *memory);
        }
        assert!(refusal(peer.read(&key, 0, [0]).wait()).contains("taken back"));
        until(|| Arc::strong_count(&memory) == 1);

        let region = server.expose(vec![0; LONG], Access::ReadWrite).unwrap();
        let key = region.key();
        std::mem::forget(region);
        drop(peer.write_notify(&key, 0, vec![6; LONG], 1, b""));
        drop(peer.fetch_add(&key, 0, 0).timeout(Duration::ZERO).wait());
        to_client.recv(1, 0).wait().unwrap();
        assert!(peer.read(&key, 0, vec![0; LONG]).wait().unwrap() == vec![6; LONG]);

        // The owner closes under a stream of accesses.
        let writes = [(); 8].map(|()| peer.write(&key, 0, vec![7; LONG]));
        let closing = to_client.close();
        for failed in writes.into_iter().filter_map(|write| write.wait().err()) {
            assert!(failed.buffer.is_some() && !matches!(failed.error, Error::Access(_)));
        }
        closing.wait().unwrap();
        peer.read(&key, 0, [0]).wait().unwrap_err();
    });
}

/// For each key that it gets, reads and writes the region until that fails. What it reads must be
/// what the region held while it was exposed.
fn busy_client(_: Link) {
    let node = listen();
    println!("{}", node.local_addr().unwrap());
    loop {
        let peer = node.accept().wait().unwrap();
        let key = RegionKey::from_bytes(&peer.recv(1, 32).wait().unwrap().0).unwrap();
        let mut buffer = peer.read(&key, 0, vec![0; LONG]).wait().unwrap();
        peer.send(1, b"").wait().unwrap();
        while let Ok(read) = peer.read(&key, 0, buffer).wait() {
            assert!(read == [1; LONG]);
            let Ok(written) = peer.write(&key, 0, read).wait() else { break };
            buffer = written;
        }
    }
}

fn take_back_from(link: Link) {
    let (node, client) = (Node::builder().node().unwrap(), Pid::from_raw(argument(1)).unwrap());
    // The simulated adapter works in its poster, so it stops with that. A real one does not.
    let stops = if link == Link::Sim { 0 } else { 2 };
    let signals = [None].into_iter().chain([Some(Signal::STOP)].repeat(stops));
    for signal in signals.chain([Some(Signal::KILL)]) {
        let region = node.expose(vec![1; LONG], Access::ReadWrite).unwrap();
        let peer = node.connect(argument::<String>(0)).wait().unwrap();
        peer.send(1, region.key().to_bytes()).wait().unwrap();
        peer.recv(1, 0).wait().unwrap();
        thread::sleep(Duration::from_micros(fastrand::u64(..2000)));
        signal.inspect(|&signal| kill_process(client, signal).unwrap());
        let mut memory = region.take_back().wait().unwrap();
        memory.fill(2);
        if signal != Some(Signal::KILL) {
            kill_process(client, Signal::CONT).unwrap();
        }
        let _either_way = peer.closed().wait();
        assert!(memory == [2; LONG]);
    }
}

fn a_region_comes_back_from_a_peer_that_is_stopped_or_dead(link: Link) {
    let fabric = Fabric::default();
    let mut client = process(link).fabric(&fabric).start(busy_client);
    client.wait_for_stdout("\n", 1);
    let owner = process(link).fabric(&fabric).arg(client.stdout().trim());
    owner.arg(client.pid().as_raw_nonzero()).run(take_back_from);
}

#[test]
fn steady_accesses_on_verbs_register_nothing_and_cost_the_owner_nothing() {
    process(Link::Sim).env("RINGBELL_REGISTRATION_CACHE", "0").run(|_| {
        let ([server, client], [_to_client, peer]) = nodes();
        let region = server.expose(vec![0; 64 * LONG], Access::ReadWrite).unwrap();
        let pages =
            Selection::pages(4096, (0..8).map(|it| (it * 8 * LONG, it * LONG / 8))).unwrap();
        let round = |buffer| {
            let buffer = peer.read(&region.key(), 0, buffer).wait().unwrap();
            let buffer = peer.write(&region.key(), LONG, buffer).wait().unwrap();
            peer.read(&region.key(), &pages, buffer).wait().unwrap()
        };
        let buffer = round(client.allocate(LONG).unwrap());
        let state = || (Fabric::of_this_job().counts(0, 0), server.counters(), client.counters());
        let before = state();
        (0..10).fold(buffer, |buffer, _| round(buffer));
        let after = state();
        assert_eq!(after.0.registrations, before.0.registrations);
        assert_eq!(after.2.remote_reads - before.2.remote_reads, 10 * (1 + 8));
        assert_eq!(after.2.remote_writes - before.2.remote_writes, 10);
        let served = |it: ringbell_transport::Counters| it.messages_sent + it.messages_received;
        assert_eq!(served(after.1), served(before.1));
    });
}
