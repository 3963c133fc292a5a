//! A connection between rank 0 and another rank: a handshake, and then messages.
//!
//! The secret never travels. The caller opens with a proof that it knows it, so rank 0 says nothing
//! to a stranger. Then each signs the other's random number, so a recorded call is of no use.

use std::io::{self, ErrorKind};
use std::time::Duration;

use hmac_sha256::HMAC;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::End;

const LONGEST: usize = 1 << 30;

type Block = [u8; 32];

#[derive(Debug, bincode::Encode, bincode::Decode)]
pub(super) enum Message {
    Join { rank: usize, size: usize, host: String },
    Welcome { host: String },
    Refusal(String),
    Share(Vec<u8>),
    Gathered(Vec<Vec<u8>>),
    Finished,
    End(End),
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
pub(super) fn watch(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    crate::system::keep_from_children(stream);
    stream.set_nodelay(true)?;
    // A little longer, so that the rank's calls return their errors before it is ended.
    crate::control::keep_alive(stream, timeout * 5 / 4)
}

pub(super) async fn call(stream: &mut TcpStream, secret: &str) -> io::Result<()> {
    let ours = random()?;
    stream.write_all(&[ours, Step::Knock.sign(secret, &[ours])].concat()).await?;
    let theirs = block(stream).await?;
    Step::Answer.check(secret, &[ours, theirs], block(stream).await?)?;
    stream.write_all(&Step::Confirm.sign(secret, &[ours, theirs])).await
}

pub(super) async fn answer(stream: &mut TcpStream, secret: &str) -> io::Result<()> {
    let (theirs, ours) = (block(stream).await?, random()?);
    Step::Knock.check(secret, &[theirs], block(stream).await?)?;
    stream.write_all(&[ours, Step::Answer.sign(secret, &[theirs, ours])].concat()).await?;
    Step::Confirm.check(secret, &[theirs, ours], block(stream).await?)
}

#[derive(Clone, Copy)]
enum Step {
    Knock,
    Answer,
    Confirm,
}

impl Step {
    fn text(self, numbers: &[Block]) -> Vec<u8> {
        [b"ringbell start-up", &[self as u8][..], numbers.as_flattened()].concat()
    }

    fn sign(self, secret: &str, numbers: &[Block]) -> Block {
        HMAC::mac(self.text(numbers), secret)
    }

    fn check(self, secret: &str, numbers: &[Block], proof: Block) -> io::Result<()> {
        let holds = HMAC::verify(self.text(numbers), secret, &proof);
        holds.then_some(()).ok_or_else(|| ErrorKind::InvalidData.into())
    }
}

fn random() -> io::Result<Block> {
    let mut number = Block::default();
    getrandom::fill(&mut number)?;
    Ok(number)
}

async fn block(stream: &mut TcpStream) -> io::Result<Block> {
    let mut block = Block::default();
    stream.read_exact(&mut block).await?;
    Ok(block)
}
