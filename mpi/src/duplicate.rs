//! Duplicates of communicators, which inherit attributes.

use std::sync::{Arc, Mutex};

use ringbell_collectives::{Communicator, Duplicate};

use crate::abi::*;
use crate::attribute;
use crate::comm::Comm;
use crate::error::Result;
use crate::info::Info;
use crate::request::{Epilogue, Extra, Request, RequestOut, Role};
use crate::status::Report;

fn duplicate(comm: Handle<Comm>, newcomm: Out<Handle<Comm>>) -> Result {
    let comm = comm.get()?;
    newcomm.set(comm.child(comm.dup()?));
    attribute::inherit(&comm, newcomm)
}

/// A duplicate whose handle the program has, but may not use before its request is complete.
struct Awaited(Mutex<Option<(Duplicate, Suspended<Comm>)>>);

impl Epilogue for Awaited {
    fn run(&self, _: Report, _: bool) -> Result {
        if let Some((duplicate, handle)) = self.0.lock().unwrap().take() {
            let made = duplicate.finish().expect("its request has succeeded");
            handle.resume(|comm| std::mem::replace(&mut comm.communicator, made));
        }
        Ok(())
    }
}

fn start(comm: Handle<Comm>, newcomm: Out<Handle<Comm>>, request: RequestOut) -> Result {
    let comm = comm.get()?;
    let (active, duplicate) = comm.start_dup()?;
    newcomm.set(comm.child(Communicator::clone(&comm)));
    if let Err(error) = attribute::inherit(&comm, newcomm) {
        comm.endpoint().detach(active, None);
        return Err(error);
    }
    let awaited = Awaited(Mutex::new(Some((duplicate, Suspended::new(newcomm.get())))));
    let extra = Some(Extra::Epilogue(Arc::new(awaited)));
    request.give(Request::register(comm, Role::Other, Some(active), extra))
}

export! {
    taking(comm: Handle<Comm>, newcomm: Out<Handle<Comm>>)
    fn MPI_Comm_dup() {
        duplicate(comm, newcomm)
    }

    fn MPI_Comm_idup(request: RequestOut) {
        start(comm, newcomm, request)
    }

    taking(comm: Handle<Comm>, _info: Handle<Info>, newcomm: Out<Handle<Comm>>)
    fn MPI_Comm_dup_with_info() {
        duplicate(comm, newcomm)
    }

    fn MPI_Comm_idup_with_info(request: RequestOut) {
        start(comm, newcomm, request)
    }
}
