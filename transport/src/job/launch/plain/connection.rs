//! A connection between rank 0 and another rank: a handshake, and then messages.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::End;
use crate::connect::{Handshake, HandshakeStream, Secret, Step};

const LONGEST: usize = 1 << 30;

#[derive(Debug, bincode::Encode, bincode::Decode)]
pub(super) enum Message {
    Join {
        rank: usize,
        size: usize,
        host: String,
    },
    Welcome {
        host: String,
    },
    Refusal(String),
    Share(Vec<u8>),
    Gathered(Vec<Vec<u8>>),
    Finished,
    End(End),
    /// A failure notice has come, with this cause.
    PeerFailed(String),
}

fn format() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<LONGEST>()
}

impl Message {
    pub(super) fn encode(&self) -> Vec<u8> {
        let body = bincode::encode_to_vec(self, format()).expect("it is plain data");
        [&(body.len() as u64).to_le_bytes(), &body[..]].concat()
    }

    pub(super) async fn send(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        stream.write_all(&self.encode()).await
    }

    pub(super) async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let (len, mut body) = (stream.read_u64_le().await?, Vec::new());
        if len > LONGEST as u64 {
            return Err(ErrorKind::InvalidData.into());
        }
        if stream.take(len).read_to_end(&mut body).await? < len as usize {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(bincode::decode_from_slice(&body, format()).map_err(io::Error::other)?.0)
    }
}

/// Makes the connection fail once the other machine has been silent for `timeout`. The kernel
/// answers for a rank that is only slow.
pub(super) fn configure(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    crate::os::keep_from_children(stream);
    stream.set_nodelay(true)?;
    // A little longer, so that the rank's calls return their errors before it is ended.
    crate::connect::keep_alive(stream, timeout * 5 / 4)
}

/// The handshake with rank 0. It does not sign the address, which NAT may change, nor the version,
/// so that a rank of another version gets a proper error.
pub(super) fn handshake(secret: Secret) -> Handshake {
    Handshake::about("start-up", secret)
}

impl HandshakeStream for TcpStream {
    async fn send_step(&mut self, step: &[u8]) -> io::Result<()> {
        self.write_all(step).await
    }

    async fn receive_step(&mut self) -> io::Result<Step> {
        let mut step: Step = [0; _];
        self.read_exact(&mut step).await?;
        Ok(step)
    }
}
