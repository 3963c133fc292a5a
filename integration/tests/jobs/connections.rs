//! Nodes in processes of their own: the `weights` example, and peers that are killed or stopped.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ringbell_integration::sim::Fabric;
use ringbell_integration::{Job, Link, Running, argument, on_every_link, on_real_links};
use ringbell_transport::{Error, Node, Peer};
use rustix::process::Signal;

on_every_link!(
    the_server_holds_one_copy_of_the_weights,
    clients_that_come_and_are_killed_leave_nothing_behind,
);
// The simulated adapter stops with its process, and destroying a queue pair then waits for it.
on_real_links!(stopped_peers_delay_no_other_and_killed_ones_are_noticed);

const WEIGHTS: &str = env!("CARGO_BIN_EXE_weights");
const LONG: usize = 1 << 20;

fn count_from(variable: &str, usual: usize) -> usize {
    env::var(variable).map_or(usual, |count| count.parse().expect("a number"))
}

/// A process that is a node.
fn node(link: Link, fabric: &Fabric) -> Job {
    link.job(1).without_launcher().fabric(fabric).env("RINGBELL_SECRET", "secret")
}

/// Also gives the server's address.
fn serve(job: Job, mib: usize) -> (Running, String) {
    let job = job.seconds(3600).args(["serve", "127.0.0.1:0"]).arg(mib);
    let mut server = job.start_program(WEIGHTS);
    server.wait_for_stdout("\n", 1);
    let address = server.stdout().split_whitespace().next_back().unwrap().into();
    (server, address)
}

fn of(process: &Running, file: &str) -> String {
    format!("/proc/{}/{file}", process.pid().as_raw_nonzero())
}

fn status(process: &Running, field: &str) -> usize {
    let status = fs::read_to_string(of(process, "status")).unwrap();
    status.split(field).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[derive(Debug)]
struct Usage {
    /// Private, and in files of shared memory, mapped or not.
    kib: usize,
    mappings: usize,
    descriptors: usize,
    threads: usize,
}

impl Usage {
    fn of(process: &Running) -> Self {
        let files = fs::read_dir(of(process, "fd")).unwrap().map(|it| it.unwrap().path());
        let files = Vec::from_iter(files);
        let shared = files.iter().filter(|file| {
            fs::read_link(file).is_ok_and(|it| it.to_string_lossy().contains("memfd:ringbell"))
        });
        let blocks: u64 = shared.flat_map(fs::metadata).map(|it| it.blocks()).sum();
        Self {
            kib: status(process, "RssAnon:") + blocks as usize / 2,
            mappings: fs::read_to_string(of(process, "maps")).unwrap().lines().count(),
            descriptors: files.len(),
            threads: status(process, "Threads:"),
        }
    }
}

fn the_server_holds_one_copy_of_the_weights(link: Link) {
    let (clients, mib) = if link == Link::Verbs { (2, 8) } else { (16, 24) };
    let (fabric, mib) = (Fabric::default(), count_from("WEIGHTS_MIB", mib));
    let (server, address) = serve(node(link, &fabric), mib);
    let fetch = |_| node(link, &fabric).args(["fetch", &address]).start_program(WEIGHTS);
    for client in Vec::from_iter((0..clients).map(fetch)) {
        client.finish().assert_stdout(&format!("checked {mib} MiB over {}", link.name()));
    }
    let peak = status(&server, "VmHWM:") >> 10;
    println!("{link:?}: {peak} MiB at most, for {mib} MiB of weights");
    assert!(peak < mib + 24, "{peak} MiB");
}

fn clients_that_come_and_are_killed_leave_nothing_behind(link: Link) {
    let clients = count_from("WEIGHTS_CLIENTS", if link == Link::Verbs { 13 } else { 40 });
    let (fabric, mut rng) = (Fabric::default(), fastrand::Rng::with_seed(0));
    let (server, address) = serve(node(link, &fabric), 2);
    let (idle, mut usual) = (Usage::of(&server), Duration::ZERO);
    let mut usage_after = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            let (client, start) = (node(link, &fabric).args(["fetch", &address]), Instant::now());
            if number % 3 == 2 {
                let _killed = client.start_program(WEIGHTS);
                thread::sleep(usual.mul_f64(rng.f64()));
            } else {
                client.run_program(WEIGHTS);
                usual = start.elapsed();
            }
        }
        // The server notices the last client's end in its own time.
        let start = Instant::now();
        loop {
            let before = Usage::of(&server);
            thread::sleep(Duration::from_millis(50));
            if (before.descriptors, before.threads) == (idle.descriptors, idle.threads) {
                return Usage::of(&server);
            }
            assert!(start.elapsed().as_secs() < 20, "{before:?}, but {idle:?} at first");
        }
    };
    let (early, late) = (usage_after(0..10), usage_after(10..clients));
    println!("{link:?}: {early:?} after 10 clients, and {late:?} after {clients}");
    assert!(late.kib < early.kib + 512 && late.mappings < early.mappings + 8);
}

fn echo(peer: &Peer, len: usize) -> Result<(), Error> {
    let sent = peer.send(1, Vec::from_iter((0..len).map(|at| (at % 251) as u8))).wait()?;
    assert!(peer.recv(1, len).wait()?.0 == sent);
    Ok(())
}

/// Sends every message back.
fn echo_server(_: Link) {
    let node = Node::builder().listen("127.0.0.1:0").wait().unwrap();
    println!("{}", node.local_addr().unwrap());
    loop {
        let peer = node.accept().wait().unwrap();
        thread::spawn(move || {
            while let Ok((message, _)) = peer.recv(1, LONG).wait() {
                drop(peer.send(1, message));
            }
        });
    }
}

/// Takes the address and the process of a steady server, and then of one that it stops and kills.
fn stop_and_kill(_: Link) {
    let (node, soon) = (Node::builder().node().unwrap(), Duration::from_millis(20));
    let connect = |index| node.connect(argument::<String>(index));
    let victim = rustix::process::Pid::from_raw(argument(2)).unwrap();
    let signal = |signal| rustix::process::kill_process(victim, signal).unwrap();
    let stop = || {
        signal(Signal::STOP);
        let is_stopped = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("stat")).ok().is_none_or(|it| it.contains(") T "))
        };
        let tasks = || fs::read_dir(format!("/proc/{}/task", victim.as_raw_nonzero())).unwrap();
        ringbell_integration::until(|| tasks().flatten().all(is_stopped));
    };
    let steady = connect(0).wait().unwrap();
    let goes_on = || [8, LONG].into_iter().for_each(|len| echo(&steady, len).unwrap());

    for round in 0..8 {
        // Nobody polls, so on `shm` the victim reads the messages itself, and may be stopped in that.
        let peer = connect(1).wait().unwrap();
        let sends = [(); 8].map(|()| peer.send(1, vec![0; LONG]));
        thread::sleep(Duration::from_micros(200 * round));
        stop();
        goes_on();
        peer.abort();
        drop((sends, peer));
        goes_on();
        signal(Signal::CONT);
    }

    let peer = connect(1).wait().unwrap();
    stop();
    let late = connect(1);
    assert!(matches!(connect(1).timeout(soon).wait().unwrap_err().error, Error::TimedOut(_)));
    goes_on();
    signal(Signal::CONT);
    echo(&late.wait().unwrap(), LONG).unwrap();

    let (receive, send) = (peer.recv_into(2, [0; 8]), peer.send(2, vec![7; LONG]));
    signal(Signal::KILL);
    assert!(matches!(peer.closed().wait().unwrap_err().error, Error::Connection(_)));
    assert!(receive.wait().unwrap_err().to_string().contains("is lost"));
    assert!(send.wait().unwrap_err().buffer.unwrap() == [7; LONG]);
    goes_on();
}

fn stopped_peers_delay_no_other_and_killed_ones_are_noticed(link: Link) {
    let fabric = Fabric::default();
    let mut servers = [(); 2].map(|()| node(link, &fabric).start(echo_server));
    servers.iter_mut().for_each(|server| server.wait_for_stdout("\n", 1));
    let addresses = servers.iter().map(|server| server.stdout().trim().to_owned());
    node(link, &fabric).args(addresses).arg(servers[1].pid().as_raw_nonzero()).run(stop_and_kill);
}

#[test]
fn between_machines_verbs_is_used_only_where_a_write_gets_through() {
    let fabric = Fabric::default();
    let on_host = |host: &str| {
        let job = node(Link::Sim, &fabric).env("SIM_HOST", host).env("SIM_DEVICES_2", "2");
        job.env("RINGBELL_LINK", "").env("RINGBELL_RANKS_PER_MACHINE", "1")
    };
    let (_server, address) = serve(on_host("0"), 1);
    let fetch = |job: Job| job.args(["fetch", &address]).start_program(WEIGHTS);
    let insists = on_host("2").env("RINGBELL_LINK", "verbs").fails_with(1).says("verbs: an RDMA");
    let [near, apart, insists] = [on_host("1"), on_host("2"), insists].map(fetch);
    near.finish().assert_stdout("over verbs");
    apart.finish().assert_stdout("over tcp");
    insists.finish();
}
