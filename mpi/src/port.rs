//! Ports, by which separately started jobs connect.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringbell_transport::JobPort;

use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_SELF};
use crate::error::{Error, Result, fail};
use crate::info::Info;
use crate::job;

constants! { c_int: MPI_MAX_PORT_NAME = 1024 }

/// Those that this process has open.
static PORTS: Mutex<Vec<Arc<JobPort>>> = Mutex::new(Vec::new());

/// Clients that wait at these get an error.
pub(crate) fn close_all() {
    let _closed_outside_the_lock = std::mem::take(&mut *PORTS.lock().unwrap());
}

fn text(name: Text) -> Result<String> {
    Ok(String::from_utf8_lossy(name.bytes()?).into())
}

fn find(name: &str) -> Option<Arc<JobPort>> {
    PORTS.lock().unwrap().iter().find(|port| port.is_named(name)).cloned()
}

/// The hint `timeout`, in seconds.
fn time_limit(info: Handle<Info>) -> Result<Option<Duration>> {
    let Some(hint) = info.hint("timeout") else { return Ok(None) };
    match hint.trim().parse().map(Duration::try_from_secs_f64) {
        Ok(Ok(limit)) => Ok(Some(limit)),
        _ => fail!(MPI_ERR_INFO_VALUE, "the timeout is {hint:?}; pass a number of seconds"),
    }
}

/// Sends a port's name over a stream socket, and returns that from the other end.
#[allow(unsafe_code)]
fn swap_names(socket: c_int, name: &str) -> std::io::Result<String> {
    // SAFETY: the number is not negative, and the caller keeps its socket open during the call.
    let mut socket =
        TcpStream::from(unsafe { BorrowedFd::borrow_raw(socket) }.try_clone_to_owned()?);
    let mut bytes = format!("{name:0$}", MPI_MAX_PORT_NAME as usize).into_bytes();
    socket.write_all(&bytes)?;
    socket.read_exact(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}

export!(
    fn MPI_Open_port(_info: Handle<Info>, port_name: ArrayMut<c_char>) -> Result {
        let endpoint = &job::running()?.endpoint;
        port_name.slice(1)?;
        let port = JobPort::open(endpoint).map_err(|error| Error::new(MPI_ERR_PORT, error))?;
        port_name.fill_text(port.name(), MPI_MAX_PORT_NAME)?;
        PORTS.lock().unwrap().push(Arc::new(port));
        Ok(())
    }

    fn MPI_Close_port(port_name: Text) -> Result {
        job::running()?;
        let Some(port) = find(&text(port_name)?) else {
            return fail!(MPI_ERR_PORT, "no such port is open here; pass one from MPI_Open_port");
        };
        PORTS.lock().unwrap().retain(|other| !Arc::ptr_eq(other, &port));
        port.close();
        Ok(())
    }

    // In these two, a root goes on after a bad argument, so that its group gets an error too.
    fn MPI_Comm_accept(
        port_name: Text,
        _info: Handle<Info>,
        root: c_int,
        comm: Handle<Comm>,
        newcomm: Out<Handle<Comm>>,
    ) -> Result {
        let (comm, root) = (comm.intra()?, root.unsigned(MPI_ERR_ROOT, "root")?);
        let port = (comm.rank() == root).then(|| text(port_name)).transpose();
        let port = port.map(|name| find(&name?));
        let made = comm.accept(port.as_ref().ok().and_then(Option::as_deref), None, root);
        port?;
        newcomm.give(comm.child(made?))
    }

    fn MPI_Comm_connect(
        port_name: Text,
        info: Handle<Info>,
        root: c_int,
        comm: Handle<Comm>,
        newcomm: Out<Handle<Comm>>,
    ) -> Result {
        let (comm, root) = (comm.intra()?, root.unsigned(MPI_ERR_ROOT, "root")?);
        let read = || Result::Ok((text(port_name)?, time_limit(info)?));
        let arguments = (comm.rank() == root).then(read).transpose();
        let (name, limit) = arguments.as_ref().ok().cloned().flatten().unwrap_or_default();
        let made = comm.connect(&name, limit, root);
        arguments?;
        newcomm.give(comm.child(made?))
    }

    fn MPI_Comm_join(fd: c_int, intercomm: Out<Handle<Comm>>) -> Result {
        fd.unsigned(MPI_ERR_ARG, "descriptor")?;
        let alone = MPI_COMM_SELF.get()?;
        let port = JobPort::open(alone.endpoint())?;
        let theirs = swap_names(fd, port.name()).map_err(|error| {
            Error::new(MPI_ERR_OTHER, format!("{error}; pass a connected socket that blocks"))
        })?;
        // The other end is in this call already, unless it has failed since.
        let limit = Some(alone.endpoint().settings().peer_timeout);
        let made = match port.name() < theirs.as_str() {
            true => alone.accept(Some(&port), limit, 0),
            false => alone.connect(&theirs, limit, 0),
        };
        intercomm.give(alone.child(made?))
    }
);
