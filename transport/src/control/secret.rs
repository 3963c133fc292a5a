//! How two ranks prove to each other that they know the job's secret, without showing it.
//!
//! The caller knocks with a random number, the callee answers with one of its own, and the caller
//! confirms. Each step carries an HMAC of the numbers so far, the version, the callee's rank and
//! the address that was called. So a stranger who calls hears nothing, and one who is called by
//! mistake gets nothing that is good at another address or rank.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use hmac_sha256::HMAC;

use super::connection::Connection;
use crate::startup::VERSION;

const NONCE: usize = 16;
const PROOF: usize = 32;

#[derive(Clone, Copy, bincode::Encode, bincode::Decode)]
pub(crate) struct Secret([u8; 32]);

impl Secret {
    pub(crate) fn new() -> io::Result<Self> {
        random().map(Self)
    }

    /// One that cannot be had by listening to the launcher, if the user gave the ranks a word.
    pub(crate) fn mixed_with(self, word: Option<&str>) -> Self {
        Self(HMAC::mac(self.0, word.unwrap_or_default()))
    }
}

pub(super) fn random<const LEN: usize>() -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

/// All that has been said on one connection.
pub(super) struct Handshake {
    secret: Secret,
    transcript: Vec<u8>,
}

impl Handshake {
    /// `address` is `None` inside a machine.
    pub(super) fn new(secret: Secret, callee: usize, address: Option<SocketAddr>) -> Self {
        let address = address.map(|address| (address.ip(), address.port()));
        Self { secret, transcript: format!("ringbell {VERSION} {callee} {address:?};").into() }
    }

    async fn prove(&mut self, connection: &Connection) -> io::Result<()> {
        let nonce = random::<NONCE>()?;
        self.transcript.extend(nonce);
        connection.write(&[&nonce[..], &HMAC::mac(&self.transcript, self.secret.0)].concat()).await
    }

    /// The callee's first step is this alone.
    pub(super) async fn verify(&mut self, connection: &mut Connection) -> io::Result<()> {
        let step = connection.read::<{ NONCE + PROOF }>().await?;
        let (nonce, proof) = step.split_last_chunk().expect("it ends with the proof");
        self.transcript.extend(nonce);
        if HMAC::verify(&self.transcript, self.secret.0, proof) {
            Ok(())
        } else {
            Err(io::Error::new(ErrorKind::PermissionDenied, "it is not of this job"))
        }
    }

    pub(super) async fn answer(mut self, connection: &mut Connection) -> io::Result<()> {
        self.prove(connection).await?;
        self.verify(connection).await
    }

    pub(super) async fn call(mut self, connection: &mut Connection) -> io::Result<()> {
        self.prove(connection).await?;
        self.verify(connection).await?;
        self.prove(connection).await
    }
}
