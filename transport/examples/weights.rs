//! A server that hands one copy of a model's weights to any number of clients.
//!
//! ```sh
//! export RINGBELL_SECRET=$(openssl rand -hex 16)
//! weights serve 0.0.0.0:7400 256      # exposes 256 MiB of a pattern
//! weights fetch node0:7400            # reads and checks them
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use ringbell_transport::{Access, Node, RegionKey};

const USAGE: &str = "usage: weights serve ADDRESS MIB, or weights fetch ADDRESS";
/// The tag of the message that carries the region's key.
const KEY: i32 = 0;
/// How much a client reads at a time.
const PART: usize = 8 << 20;

/// The 8-byte words of the weights from this offset on. No two are equal.
fn pattern(offset: usize) -> impl Iterator<Item = [u8; 8]> {
    (offset as u64 / 8 + 1..).map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes())
}

async fn serve(address: &str, mib: &str) -> Result<(), Box<dyn Error>> {
    let bytes = mib.trim().parse().ok().and_then(|mib: usize| mib.checked_mul(1 << 20));
    let bytes = bytes.ok_or(format!("MIB is {mib:?}, but must be a whole number, such as 256"))?;
    let node = Node::builder().listen(address).await?;

    let mut weights = Vec::new();
    weights.try_reserve_exact(bytes / 8).map_err(|_| format!("no memory for {mib} MiB"))?;
    weights.extend(pattern(0).take(bytes / 8));
    let region = node.expose(weights.into_flattened(), Access::Read)?;
    println!("serving {} MiB at {}", bytes >> 20, node.local_addr().expect("it listens"));

    loop {
        let (peer, key) = (node.accept().await?, region.key());
        tokio::spawn(async move {
            // Dropping the peer would close its connection, so keep it for as long as it reads.
            let _ = peer.send(KEY, key.to_bytes()).await;
            if let Err(error) = peer.closed().await {
                eprintln!("weights: {error}");
            }
        });
    }
}

async fn fetch(address: &str) -> Result<(), Box<dyn Error>> {
    let peer = Node::builder().node()?.connect(address).await?;
    let key = RegionKey::from_bytes(&peer.recv(KEY, 1024).await?.0)?;
    let (start, mut part) = (Instant::now(), Vec::new());
    for offset in (0..key.len()).step_by(PART) {
        part.resize(PART.min(key.len() - offset), 0);
        part = peer.read(&key, offset, part).await?;
        if !part.as_chunks().0.iter().zip(pattern(offset)).all(|(got, expected)| *got == expected) {
            return Err(format!("wrong bytes in the part at offset {offset}").into());
        }
    }
    println!("checked {} MiB over {} in {:.2?}", key.len() >> 20, peer.link(), start.elapsed());
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let outcome = match &Vec::from_iter(words)[..] {
        [verb, address, mib] if verb == "serve" => serve(address, mib).await,
        [verb, address] if verb == "fetch" => fetch(address).await,
        _ => Err(USAGE.into()),
    };
    outcome
        .inspect_err(|error| eprintln!("weights: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
