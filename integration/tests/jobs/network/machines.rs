//! Jobs across network namespaces that pose as machines. `site` describes their interfaces.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use ringbell::{Any, ErrorKind};
use ringbell_integration::{Job, Link, argument, await_post, post, retry_if_late};
use rustix::process::{Pid, Signal, kill_process};

use super::{exercise_machines, listeners};

const HEAT: &str = env!("CARGO_BIN_EXE_heat");
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// Two probes more, and the time for the failure notice to spread.
const NOTICED_WITHIN: Duration = Duration::from_secs(9);

/// A job with the ranks on these machines, which is told nothing about links.
fn across(machines: &[usize]) -> Job {
    with_devices(Link::Tcp, machines).env("RINGBELL_DEVICE", "absent")
}

/// The machines have the RDMA devices of `link`.
fn with_devices(link: Link, machines: &[usize]) -> Job {
    let list: Vec<_> = machines.iter().map(usize::to_string).collect();
    let enter = r#"host=host$(echo $MACHINES | cut -d ' ' -f $((PMI_RANK + 1)))
        exec ip netns exec $host unshare --uts sh -c 'hostname $0 && exec "$@"' $host "$@""#;
    link.job(machines.len())
        .env("RINGBELL_LINK", "")
        .env("RINGBELL_PEER_TIMEOUT", PEER_TIMEOUT.as_secs().to_string())
        .env("MACHINES", list.join(" "))
        .env("SITE", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/jobs/network/site"))
        .under(r#"exec "$SITE" "$@""#)
        .wrapper(enter)
}

fn ip(words: &str) {
    assert!(Command::new("ip").args(words.split(' ')).status().unwrap().success());
}

#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn uneven_machines_find_a_way_and_warn_once_of_tcp() {
    const MACHINES: [usize; 7] = [0, 1, 2, 0, 1, 0, 0];
    let outcome = across(&MACHINES).run(|_| {
        exercise_machines(&ringbell::init().unwrap(), |rank| MACHINES[rank]).unwrap();
    });
    assert_eq!(outcome.stderr.matches("warning: machines talk by tcp").count(), 1, "{outcome}");

    let serial = Link::Shm.job(1).run_program(HEAT);
    let outcome = across(&[1, 0, 0, 1]).env("RINGBELL_LINK", "shm,tcp").run_program(HEAT);
    assert!(serial.last_line().starts_with("checksum "), "{serial}");
    assert_eq!((outcome.last_line(), &*outcome.stderr), (serial.last_line(), ""));
}

#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn machines_whose_rdma_ports_reach_nobody_warn_once_and_use_tcp() {
    let job = with_devices(Link::Sim, &[0, 0, 1, 1]).env("SIM_RANKS_PER_HOST", "2");
    let outcome = job.env("SIM_DEVICES_1", "2").run(|_| {
        exercise_machines(&ringbell::init().unwrap(), |rank| rank / 2).unwrap();
    });
    assert_eq!(outcome.stderr.matches("warning: machines talk by tcp").count(), 1, "{outcome}");
    outcome.assert_stderr("host0 (sim0:1) and host1 (sim0:1)");
}

#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn one_machine_with_many_interfaces_listens_on_none() {
    across(&[1, 1]).env("RINGBELL_LINK", "tcp").env("RINGBELL_INTERFACE", "eth0").run(|_| {
        let _world = ringbell::init().unwrap();
        assert!(matches!(listeners()[..], [only] if only.ip().is_loopback()));
    });
}

#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn a_variable_picks_the_interface() {
    for interface in ["eth1", "203.0.113.0/24"] {
        across(&[0, 1]).env("RINGBELL_INTERFACE", interface).run(|_| {
            let world = ringbell::init().unwrap();
            let addresses: Vec<_> = listeners().iter().map(|at| at.ip().to_string()).collect();
            assert_eq!(addresses, [format!("203.0.113.{}", world.rank() + 1)]);
            exercise_machines(&world, |rank| rank).unwrap();
        });
    }
}

#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn choices_that_cannot_work_fail_at_the_start_with_a_remedy() {
    for (name, value, cause, remedy) in [
        ("RINGBELL_INTERFACE", "eth9", "names no interface", "eth0 (192.0.2.1)"),
        ("RINGBELL_INTERFACE", "docker0", "cannot reach rank 1 on host1", "RINGBELL_INTERFACE"),
        ("RINGBELL_INTERFACE", "lost0", "cannot reach rank 1 on host1", "RINGBELL_INTERFACE"),
        ("RINGBELL_LINK", "shm", "rank 1 on host1 shares no memory", "unset it"),
        ("RINGBELL_LINK", "verbs+shm", "for rank 0 on host0", "RINGBELL_LINK is verbs+shm"),
    ] {
        let outcome = across(&[0, 1]).env(name, value).fails_with(1).run_program(HEAT);
        outcome.assert_stderr(cause).assert_stderr(remedy);
    }
}

/// On rank 0's machine, an address of rank 2's leads to a stranger, who passes on what it hears.
#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn a_stranger_at_a_peer_s_address_is_not_taken_for_it_and_can_pass_nothing_on() {
    across(&[0, 1, 2]).run(|_| {
        let world = ringbell::init().unwrap();
        let own = |subnet| listeners().into_iter().find(|at| at.to_string().starts_with(subnet));
        match world.rank() {
            0 => {}
            // If it finished, rank 0 would connect to rank 2 to monitor it, and so learn its address.
            1 => return drop(await_post("relayed")),
            _ => {
                post("taken", &own("198.51.100.").unwrap().to_string());
                post("real", &own("192.0.2.").unwrap().to_string());
                await_post("sent");
                let mut word = [0_u8; 5];
                world.recv(&mut word, 0, 0).unwrap();
                assert_eq!(&word, b"hello");
                await_post("relayed");
                return;
            }
        }
        let [taken, real]: [SocketAddr; 2] =
            ["taken", "real"].map(|name| await_post(name).parse().unwrap());
        ip(&format!("route add local {} dev lo", taken.ip()));
        let stranger = TcpListener::bind(taken).unwrap();
        world.send(b"hello", 2, 0).unwrap();
        post("sent", "");

        let mut heard = Vec::new();
        stranger.accept().unwrap().0.read_to_end(&mut heard).unwrap();
        // A random number and its proof.
        assert_eq!(heard.len(), 16 + 32);
        let mut relay = TcpStream::connect(real).unwrap();
        relay.write_all(&heard).unwrap();
        assert_eq!(relay.read(&mut [0]).unwrap(), 0);
        post("relayed", "");
    });
}

/// Machine 1 falls silent. Each rank of machine 0 waits for it in another way.
#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn a_silent_machine_fails_every_kind_of_wait_in_time() {
    const WAITING: usize = 5;
    let body: fn(Link) = |_| {
        let world = ringbell::init().unwrap();
        let (rank, far) = (world.rank(), WAITING + 1);
        match rank {
            0 | 1 => world.send_recv(&[0_u8], far, &mut [0_u8], far, 0).map(drop).unwrap(),
            _ if rank == far => (0..2).for_each(|near| {
                world.send_recv(&[0_u8], near, &mut [0_u8], near, 0).unwrap();
            }),
            _ => {}
        }
        post(&format!("ready {rank}"), "");
        if rank == far {
            (0..world.size()).for_each(|rank| _ = await_post(&format!("ready {rank}")));
            ip("route replace blackhole default");
            post("silent", "");
        }
        await_post("silent");
        let start = Instant::now();
        let result = match rank {
            0 => world.recv(&mut [0_u8], far, 0).map(drop),
            1 => world.send(&vec![0_u8; 8 << 20], far, 0),
            2 => world.recv(&mut [0_u8], Any, Any).map(drop),
            // These have no channel yet, and one tries every rank there.
            3 => (WAITING..8).map(|far| world.send(&[0_u8], far, 0)).reduce(Result::or).unwrap(),
            4 => world.probe(far, 0).map(drop),
            _ => Ok(()),
        };
        if rank < WAITING {
            let (error, waited) = (result.unwrap_err(), start.elapsed());
            assert_eq!(error.kind(), ErrorKind::Peer, "{error}");
            // The rank that was given up first may be named after it.
            assert!(error.to_string().contains("(host host1)"), "{error}");
            let verdict = if waited < NOTICED_WITHIN { "in time" } else { "late" };
            println!("gave up {verdict}, after {waited:?}: {error}");
            post(&format!("failed {rank}"), "");
        }
        (0..WAITING).for_each(|rank| _ = await_post(&format!("failed {rank}")));
        std::process::exit(1);
    };
    retry_if_late(|| {
        let outcome = across(&[0, 0, 0, 0, 0, 1, 1, 1]).any_status().run(body);
        assert_eq!(outcome.stdout.matches("gave up ").count(), WAITING, "{outcome}");
        if outcome.stdout.contains("gave up late") { Err(outcome.stdout) } else { Ok(()) }
    });
}

/// Rank 0 fills its socket to the stopped rank, and rank 2 calls that for the first time.
#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn a_stopped_rank_is_not_dead() {
    let job =
        across(&[0, 1, 2]).env("RINGBELL_RING_SIZE", "64M").env("RINGBELL_EAGER_LIMIT", "16M");
    job.arg(16 << 20).run(|_| {
        let world = ringbell::init().unwrap();
        let mut bytes = vec![world.rank() as u8 + 1; argument(0)];
        if world.rank() == 1 {
            world.recv(&mut [0_u8], 0, 0).unwrap();
            post("process", &std::process::id().to_string());
            await_post("stopped");
            for from in [0, 2] {
                world.recv(&mut bytes, from, 0).unwrap();
                assert!(bytes.iter().all(|&byte| byte == from as u8 + 1));
            }
        } else if world.rank() == 0 {
            world.send(&[0_u8], 1, 0).unwrap();
            let process = Pid::from_raw(await_post("process").parse().unwrap()).unwrap();
            kill_process(process, Signal::STOP).unwrap();
            post("stopped", "");
            world.send(&bytes, 1, 0).unwrap();
            thread::sleep(NOTICED_WITHIN);
            kill_process(process, Signal::CONT).unwrap();
        } else {
            await_post("stopped");
            world.send(&bytes, 1, 0).unwrap();
        }
        world.barrier().unwrap();
        world.finish().unwrap();
    });
}

#[test]
#[ignore = "needs root: run `.ci/run networks`"]
fn machines_meet_again_for_a_session_after_finalising() {
    across(&[0, 1, 1]).arg("after").run_c("sessions");
}
