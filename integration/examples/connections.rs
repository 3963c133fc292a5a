//! Ringbell's side of `integration/bench/connections`. It starts its own server, and binds each of
//! the two processes to a core.
//!
//! `connections round-trips ROUNDS` prints the microseconds of an 8-byte round trip by four methods,
//! which take turns. `connections transfers COUNT` prints those of a read and of a write of 1 MiB.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use ringbell_transport::{Access, Node, Peer, RegionKey};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: connections round-trips ROUNDS | connections transfers COUNT";
const METHODS: [(&str, u64); 4] =
    [("blocking", 50_000), ("awaited", 50_000), ("stream", 50_000), ("tokio-tcp", 2000)];
const MIB: usize = 1 << 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (mode, count, is_server) = match &arguments[..] {
        [mode, count, rest @ ..] if ["round-trips", "transfers"].contains(&&**mode) => {
            (mode, count.parse().map_err(|_| USAGE)?, rest == ["server"])
        }
        _ => return Err(USAGE.into()),
    };
    let (peer, node, server);
    if is_server {
        bind(1)?;
        (node, server) = (Node::builder().listen("127.0.0.1:0").await?, None);
        println!("{}", node.local_addr().expect("it listens"));
        peer = node.accept().await?;
    } else {
        let secret = format!("{:x}", fastrand::u128(..));
        let mut command = Command::new(std::env::current_exe()?);
        command.args(&arguments).arg("server").env("RINGBELL_SECRET", &secret);
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let address = BufReader::new(child.stdout.take().expect("it is piped")).lines().next();
        bind(0)?;
        (node, server) = (Node::builder().secret(&secret).node()?, Some(child));
        peer = node.connect(address.ok_or("the server has failed")??).await?;
    }
    match (mode == "transfers", is_server) {
        (true, true) => serve_region(&node, &peer).await?,
        (true, false) => transfers(&node, &peer, count)?,
        (false, _) => round_trips(&peer, count, is_server).await?,
    }
    peer.close().await?;
    match server.map(|mut server| server.wait()).transpose()? {
        Some(status) if !status.success() => Err("the server has failed".into()),
        _ => Ok(()),
    }
}

/// Binds this process to the `index`-th of its cores.
fn bind(index: usize) -> Result {
    let (allowed, mut own) = (sched_getaffinity(None)?, CpuSet::new());
    let core = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).nth(index);
    own.set(core.ok_or("this benchmark needs two cores")?);
    Ok(sched_setaffinity(None, &own)?)
}

fn report(name: &str, start: Instant, count: u64) {
    println!("{name} {}", start.elapsed().as_secs_f64() * 1e6 / count as f64);
}

async fn round_trips(peer: &Peer, rounds: u64, is_server: bool) -> Result {
    let (mut stream, mut socket) = (peer.stream()?, loopback(peer, is_server).await?);
    for _ in 0..rounds {
        for (method, count) in METHODS {
            let start = Instant::now();
            for number in 0..count {
                // The server returns what it gets, so its first step is the client's second.
                let mut word = if is_server { [0; 8] } else { number.to_le_bytes() };
                for sends in [!is_server, is_server] {
                    word = match (method, sends) {
                        ("blocking", true) => peer.send(0, word).wait()?,
                        ("blocking", false) => peer.recv_into(0, [0; 8]).wait()?.0,
                        ("awaited", true) => peer.send(0, word).await?,
                        ("awaited", false) => peer.recv_into(0, [0; 8]).await?.0,
                        ("stream", _) => step(&mut stream, sends, word).await?,
                        _ => step(&mut socket, sends, word).await?,
                    };
                }
                assert_eq!(word, number.to_le_bytes());
            }
            if !is_server {
                report(method, start, count);
            }
        }
    }
    Ok(())
}

async fn step<S>(stream: &mut S, sends: bool, word: [u8; 8]) -> Result<[u8; 8]>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    if !sends {
        return Ok(stream.read_u64_le().await?.to_le_bytes());
    }
    stream.write_all(&word).await?;
    stream.flush().await?;
    Ok(word)
}

async fn loopback(peer: &Peer, is_server: bool) -> Result<TcpStream> {
    let socket = if is_server {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        peer.send(0, listener.local_addr()?.port().to_le_bytes()).await?;
        listener.accept().await?.0
    } else {
        let port = u16::from_le_bytes(peer.recv_into(0, [0; 2]).await?.0);
        TcpStream::connect(("127.0.0.1", port)).await?
    };
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn serve_region(node: &Node, peer: &Peer) -> Result {
    let mut memory = node.allocate(MIB)?;
    memory.fill(1);
    let region = node.expose(memory, Access::ReadWrite)?;
    peer.send(0, region.key().to_bytes()).await?;
    peer.recv(0, 0).await?;
    Ok(())
}

/// One transfer at a time, between the same two buffers.
fn transfers(node: &Node, peer: &Peer, count: u64) -> Result {
    let key = RegionKey::from_bytes(&peer.recv(0, 1024).wait()?.0)?;
    let mut buffer = node.allocate(MIB)?;
    buffer.fill(2);
    for name in ["write", "read"] {
        let mut start = Instant::now();
        for number in 0..count + count / 10 {
            if number == count / 10 {
                start = Instant::now();
            }
            buffer = match name {
                "write" => peer.write(&key, 0, buffer).wait()?,
                _ => peer.read(&key, 0, buffer).wait()?,
            };
        }
        report(name, start, count);
        assert!(buffer.iter().all(|&byte| byte == 2) || count == 0);
        buffer.fill(0);
    }
    peer.send(0, []).wait()?;
    Ok(())
}
