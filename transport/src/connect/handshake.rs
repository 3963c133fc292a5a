//! The handshake, in which two endpoints prove that they know the secret without revealing it.
//!
//! The side that connects sends a nonce, the other answers with one of its own, and the first
//! confirms. Each step carries an HMAC of the subject and the nonces so far. So an outsider who
//! connects learns nothing, and a recorded handshake is of no use.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use hmac_sha256::HMAC;

use super::address::Name;

/// Peers must run the same version.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
const NONCE: usize = 16;
const PROOF: usize = 32;

pub(super) type Nonce = [u8; NONCE];
pub(crate) type Step = [u8; NONCE + PROOF];

/// A stream that carries the steps of a [`Handshake`].
pub(crate) trait HandshakeStream {
    async fn send_step(&mut self, step: &[u8]) -> io::Result<()>;
    async fn receive_step(&mut self) -> io::Result<Step>;
}

#[derive(Clone, Copy, bincode::Encode, bincode::Decode)]
pub(crate) struct Secret([u8; 32]);

impl Secret {
    pub(crate) fn new() -> io::Result<Self> {
        random().map(Self)
    }

    /// Derives a secret from a password.
    pub(crate) fn from_password(password: &str) -> Self {
        Self([0; 32]).mixed_with(Some(password))
    }

    /// A number that is equal for equal secrets, and does not reveal them.
    pub(crate) fn fingerprint(self) -> u64 {
        bytemuck::pod_read_unaligned(&HMAC::mac("fingerprint", self.0)[..8])
    }

    /// Mixes in the user's password, if any, so that listening to the launcher does not reveal the result.
    pub(crate) fn mixed_with(self, password: Option<&str>) -> Self {
        Self(HMAC::mac(self.0, password.unwrap_or_default()))
    }
}

pub(crate) fn random<const LEN: usize>() -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

/// The transcript of one handshake. A wrong proof is [`ErrorKind::InvalidData`].
pub(crate) struct Handshake {
    secret: Secret,
    transcript: Vec<u8>,
}

impl Handshake {
    pub(crate) fn about(subject: &str, secret: Secret) -> Self {
        Self { secret, transcript: format!("ringbell {subject};").into() }
    }

    /// Binds the proofs to the acceptor's name and address, so that whoever gets them by mistake
    /// cannot use them elsewhere. `address` is `None` inside a machine.
    pub(super) fn with_endpoint(secret: Secret, name: Name, address: Option<SocketAddr>) -> Self {
        let address = address.map(|address| (address.ip(), address.port()));
        Self::about(&format!("{VERSION} {name:?} {address:?}"), secret)
    }

    /// A port may be forwarded, so the proofs cannot name its address. They name no version either, so
    /// that a mismatch can be explained. `name` is the port's, inside a machine.
    pub(super) fn with_port(secret: Secret, name: Option<Name>) -> Self {
        Self::about(&format!("port {name:?}"), secret)
    }

    async fn prove(&mut self, stream: &mut impl HandshakeStream) -> io::Result<()> {
        let nonce = random::<NONCE>()?;
        self.transcript.extend(nonce);
        stream.send_step(&[&nonce[..], &HMAC::mac(&self.transcript, self.secret.0)].concat()).await
    }

    /// Receives a step, and checks its proof. The acceptor begins with this.
    pub(crate) async fn verify(&mut self, stream: &mut impl HandshakeStream) -> io::Result<()> {
        let step = stream.receive_step().await?;
        let (nonce, proof) = step.split_last_chunk().expect("it ends with the proof");
        self.transcript.extend(nonce);
        if HMAC::verify(&self.transcript, self.secret.0, proof) {
            Ok(())
        } else {
            Err(io::Error::new(ErrorKind::InvalidData, "it does not belong to this job"))
        }
    }

    /// The nonce of the latest step.
    pub(super) fn nonce(&self) -> Nonce {
        *self.transcript.last_chunk().expect("a step has been taken")
    }

    /// The rest of the acceptor's side, after [`Self::verify`].
    pub(crate) async fn respond(mut self, stream: &mut impl HandshakeStream) -> io::Result<()> {
        self.prove(stream).await?;
        self.verify(stream).await
    }

    /// All of the connecting side.
    pub(crate) async fn initiate(mut self, stream: &mut impl HandshakeStream) -> io::Result<()> {
        self.prove(stream).await?;
        self.verify(stream).await?;
        self.prove(stream).await
    }
}
