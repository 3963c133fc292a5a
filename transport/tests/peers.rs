//! Endpoints with no launcher and no ranks, in processes of their own, connected by address.

use std::env;
use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use ringbell_transport::{Address, Endpoint, Error};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

const LONG: usize = 300_000;
/// What this process is for, if a test has started it: "client", or "server" and an address.
const ROLE: &str = "PEERS_TEST_ROLE";

fn listen(secret: &str) -> Endpoint {
    Endpoint::listen(secret, &[Ipv4Addr::LOCALHOST.into()]).unwrap()
}

/// Runs the current test again in a new process, which ends with this one.
fn again(role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    let test = thread::current().name().map(String::from).filter(|name| name != "main");
    let test = test.or(env::var("PEERS_TEST").ok()).unwrap();
    command
        .args([&test, "--exact", "--include-ignored", "--nocapture"])
        .env("PEERS_TEST", test)
        .env(ROLE, role);
    command
}

/// Runs `client` in a process of its own for each link.
fn on_links(links: &[&str], client: fn()) {
    let Ok(role) = env::var(ROLE) else {
        for link in links {
            assert!(
                again("client").env("RINGBELL_LINK", link).status().unwrap().success(),
                "{link}"
            );
        }
        return;
    };
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(200));
        eprintln!("it hangs");
        std::process::exit(1);
    });
    role.strip_prefix("server").map_or_else(client, serve)
}

/// Sends every message back. It first talks to the server at `other`, unless that is empty.
fn serve(other: &str) {
    let (endpoint, mut buffer) = (listen("secret"), vec![0; LONG]);
    if !other.is_empty() {
        echo(&endpoint, endpoint.connect(&other.parse().unwrap()).unwrap(), 8).unwrap();
    }
    println!("\nat {}", endpoint.address().unwrap());
    loop {
        let status = endpoint.recv(&mut buffer, None, None).unwrap();
        endpoint.send(&buffer[..status.bytes], status.source, status.tag).unwrap();
    }
}

fn echo(endpoint: &Endpoint, peer: usize, len: usize) -> Result<(), Error> {
    let (sent, mut got) = (Vec::from_iter((0..len).map(|at| (at * 7 + peer) as u8)), vec![0; len]);
    endpoint.send(&sent, peer, 3)?;
    let status = endpoint.recv(&mut got, Some(peer), Some(3))?;
    assert!(got == sent && status.source == peer);
    Ok(())
}

struct Server(Child, Address);

impl Server {
    fn start(other: Option<&Server>) -> Self {
        let role = other.map_or("server".into(), |other| format!("server{}", other.1));
        let mut child = again(&role).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let address = lines.find_map(|line| line.unwrap().strip_prefix("at ")?.parse().ok());
        Self(child, address.unwrap())
    }

    fn stop(&self) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, Signal::STOP).unwrap();
        waitid(WaitId::Pid(pid), WaitIdOptions::STOPPED).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn replace_a_killed_peer() {
    let (endpoint, third) = (listen("secret"), Server::start(None));
    let (steady, echoes, done) =
        (endpoint.connect(&third.1).unwrap(), AtomicUsize::new(0), AtomicBool::new(false));
    let mut ids = vec![endpoint.rank(), steady];
    thread::scope(|threads| {
        let talker = threads.spawn(|| {
            while !done.load(SeqCst) {
                echo(&endpoint, steady, [8, LONG][echoes.fetch_add(1, SeqCst) % 2]).unwrap();
            }
        });
        let third_talks = || {
            let before = echoes.load(SeqCst);
            while echoes.load(SeqCst) < before + 3 {
                assert!(!talker.is_finished());
                thread::sleep(Duration::from_millis(1));
            }
        };
        for _ in 0..3 {
            // The third is connected to this one too, and so also sees it die.
            let server = Server::start(Some(&third));
            let peer = endpoint.connect(&server.1).unwrap();
            assert!(!ids.contains(&peer) && endpoint.connect(&server.1).unwrap() == peer);
            [8, LONG].into_iter().for_each(|len| echo(&endpoint, peer, len).unwrap());
            third_talks();
            drop(server);
            ids.push(peer);
            for &dead in &ids[2..] {
                let error = endpoint.recv(&mut [], Some(dead), None).unwrap_err();
                assert!(matches!(error, Error::Peer { rank, .. } if rank == dead), "{error}");
                assert!(endpoint.send(b"", dead, 0).is_err());
            }
            third_talks();
        }
        done.store(true, SeqCst);
    });
    endpoint.finish().unwrap();
}

fn connect_to_stopped_peers() {
    let [stopped, unused, running] = [(); 3].map(|()| Server::start(None));
    [&stopped, &unused].into_iter().for_each(Server::stop);
    let endpoint = listen("secret");
    let [late, _, prompt] =
        [&stopped, &unused, &running].map(|it| endpoint.connect(&it.1).unwrap());
    thread::scope(|threads| {
        let (waiting, start) = (threads.spawn(|| echo(&endpoint, late, 8)), Instant::now());
        // Long enough for the other thread's send to have queued.
        while start.elapsed() < Duration::from_millis(300) {
            [8, LONG].into_iter().for_each(|len| echo(&endpoint, prompt, len).unwrap());
        }
        assert!(!waiting.is_finished());
        kill_process(Pid::from_child(&stopped.0), Signal::CONT).unwrap();
        waiting.join().unwrap().unwrap();
    });
    // Nor does the one that is still stopped delay the end.
    endpoint.finish().unwrap();
}

#[test]
fn a_killed_peer_is_replaced_while_a_third_goes_on_talking() {
    on_links(&["shm", "tcp"], replace_a_killed_peer);
}

#[test]
fn connecting_to_a_stopped_peer_delays_no_other_traffic() {
    on_links(&["shm", "tcp"], connect_to_stopped_peers);
}

#[test]
#[ignore = "needs an RDMA device"]
fn peers_come_and_go_on_verbs() {
    on_links(&["verbs"], || {
        replace_a_killed_peer();
        connect_to_stopped_peers();
    });
}

#[test]
fn two_that_connect_to_each_other_at_once_get_one_connection() {
    for _ in 0..30 {
        let [one, other] = [(); 2].map(|()| listen("secret"));
        let ids = [(&one, &other), (&other, &one)]
            .map(|(from, to)| from.connect(to.address().unwrap()).unwrap());
        one.send(b"a", ids[0], 0).unwrap();
        other.send(b"b", ids[1], 0).unwrap();
        let sources =
            [&one, &other].map(|endpoint| endpoint.recv(&mut [0], None, None).unwrap().source);
        assert_eq!(sources, ids);
    }
}

#[test]
fn a_peer_that_connects_again_gets_a_new_id() {
    let [client, server] = [(); 2].map(|()| listen("secret"));
    for expected in 1..5 {
        assert_eq!(client.connect(server.address().unwrap()).unwrap(), expected);
        client.send(b"", expected, 0).unwrap();
        assert_eq!(server.recv(&mut [], None, None).unwrap().source, expected);
        client.with(|worker| worker.abort_connection(expected, "enough"));
        server.recv(&mut [], Some(expected), None).unwrap_err();
    }
}

#[test]
fn a_wrong_secret_or_address_is_an_error() {
    let (server, stranger) = (listen("secret"), listen("guess"));
    let peer = stranger.connect(server.address().unwrap()).unwrap();
    assert!(matches!(stranger.send(b"", peer, 0), Err(Error::Peer { .. })));
    assert!(server.send(b"", 1, 0).is_err(), "the stranger got an id");
    assert!("node0".parse::<Address>().unwrap_err().to_string().contains("no address"));
}
