//! Control messages on a socket: a length, then `bincode`.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use crate::link::Offer;

const LONGEST: usize = 4096;

/// A call goes `Hello`, `Welcome`, `Ready`, and the first two are followed by a descriptor.
#[derive(Debug, bincode::Encode, bincode::Decode)]
pub(super) enum Message {
    Hello {
        version: String,
        secret: [u8; 16],
        rank: usize,
        offer: Offer,
    },
    Welcome(Offer),
    Refusal(String),
    /// The caller's queue pair can take writes.
    Ready,
    /// The last word of a rank that leaves in good order.
    Finished,
}

fn format() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<LONGEST>()
}

pub(super) async fn send(stream: &mut UnixStream, message: &Message) -> io::Result<()> {
    let body = bincode::encode_to_vec(message, format()).map_err(io::Error::other)?;
    stream.write_all(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat()).await
}

pub(super) async fn receive(stream: &mut UnixStream) -> io::Result<Message> {
    let len = stream.read_u32_le().await? as usize;
    let mut space = [0; LONGEST];
    let body = space.get_mut(..len).ok_or(io::ErrorKind::InvalidData)?;
    stream.read_exact(body).await?;
    Ok(bincode::decode_from_slice(body, format()).map_err(io::Error::other)?.0)
}

pub(super) async fn send_descriptor(stream: &UnixStream, file: BorrowedFd<'_>) -> io::Result<()> {
    let attempt = || {
        let (mut space, files) =
            ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    };
    stream.async_io(Interest::WRITABLE, attempt).await
}

pub(super) async fn receive_descriptor(stream: &UnixStream) -> io::Result<OwnedFd> {
    let attempt = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        if recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?
            .bytes
            == 0
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        // The kernel drops a descriptor for which there is no room.
        file.ok_or_else(|| io::Error::from_raw_os_error(libc::EMFILE))
    };
    stream.async_io(Interest::READABLE, attempt).await
}
