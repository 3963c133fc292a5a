//! Sessions and their process sets.

mod model;

use std::sync::Arc;

use ringbell_collectives::Group;

use crate::abi::*;
use crate::errhandler::{Errhandler, FindRecipient, Handler, Recipient};
use crate::error::{Result, fail};
use crate::info::{Info, MEMORY_KINDS};
use crate::job::{self, User};
pub(crate) use model::Model;

constants! { Handle<Session> as Handle::from_bits: MPI_SESSION_NULL = 0x120 }

constants! { c_int: MPI_MAX_PSET_NAME_LEN = 1024 }

const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

const THREAD_LEVEL: &str = "thread_level";
const THREAD_LEVELS: [&str; 4] =
    ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED", "MPI_THREAD_MULTIPLE"];

pub(crate) struct Session {
    pub(crate) model: Arc<Model>,
    thread_level: &'static str,
    handler: Handler,
}

impl Kind for Session {
    const NAME: &str = "MPI_Session";
    const CLASS: c_int = MPI_ERR_SESSION;
    const NULL: Handle<Self> = MPI_SESSION_NULL;
    const RECIPIENT: Option<FindRecipient> = Some(Recipient::find::<Self>);
}

static SESSIONS: Table<Session> = Table::new();

impl Object for Session {
    const TABLE: &Table<Self> = &SESSIONS;

    fn predefined(handle: Handle<Self>) -> Result<&'static Self> {
        Err(handle.invalid())
    }
}

/// Every level is served alike, so a session gets the one that it asks for.
fn thread_level(info: Handle<Info>) -> Result<&'static str> {
    let [.., highest] = THREAD_LEVELS;
    let Some(asked) = info.hint(THREAD_LEVEL) else { return Ok(highest) };
    match THREAD_LEVELS.into_iter().find(|level| level.eq_ignore_ascii_case(&asked)) {
        Some(level) => Ok(level),
        None => fail!(
            MPI_ERR_INFO_VALUE,
            "{THREAD_LEVEL} is {asked:?}; pass one of {}",
            THREAD_LEVELS.join(", ")
        ),
    }
}

/// The members of a process set. Programs write its name in either case.
pub(crate) fn process_set(name: &[u8]) -> Result<Group> {
    let (job, name) = (job::running()?, String::from_utf8_lossy(name).into_owned());
    let mut sets = PROCESS_SETS.into_iter().zip([&job.world, &job.alone]);
    match sets.find(|(known, _)| known.eq_ignore_ascii_case(name.trim())) {
        Some((_, comm)) => Ok(comm.group().clone()),
        None => {
            fail!(MPI_ERR_ARG, "{name:?} is not a process set; pass {}", PROCESS_SETS.join(" or "))
        }
    }
}

export!(
    fn MPI_Session_init(
        info: Handle<Info>,
        errhandler: Handle<Errhandler>,
        session: Out<Handle<Session>>,
    ) -> Result {
        errhandler.check_for::<Session>()?;
        let (thread_level, handler) = (thread_level(info)?, Handler::default());
        handler.set(errhandler);
        job::add_user(User::Session)?;
        session.give(Handle::new(Session { model: Arc::default(), thread_level, handler }))
    }

    fn MPI_Session_finalize(session: Out<Handle<Session>>) -> Result {
        let ending = session.get().get()?;
        let recipient = Recipient::of(&ending);
        job::remove_user(&ending.model).map_err(|error| error.sent_to(recipient))?;
        session.free()
    }
);

export! {
    taking(session: Handle<Session>)
    fn MPI_Session_get_info(info_used: Out<Handle<Info>>) {
        info_used.give(Info::make([(THREAD_LEVEL, session.get()?.thread_level), MEMORY_KINDS]))
    }

    fn MPI_Session_get_num_psets(_info: Handle<Info>, npset_names: Out<c_int>) {
        session.get().map(|_| npset_names.set(narrow(PROCESS_SETS.len())))
    }

    fn MPI_Session_get_nth_pset(
        _info: Handle<Info>, n: c_int, pset_len: Out<c_int>, pset_name: ArrayMut<c_char>,
    ) {
        session.get()?;
        let Some(name) = PROCESS_SETS.get(n as usize) else {
            return fail!(
                MPI_ERR_ARG,
                "there is no process set {n}; MPI_Session_get_num_psets counts them"
            );
        };
        pset_name.offer_text(name, pset_len.cell())
    }

    fn MPI_Session_get_pset_info(pset_name: Text, info: Out<Handle<Info>>) {
        session.get()?;
        info.give(Info::make([("mpi_size", process_set(pset_name.bytes()?)?.size().to_string())]))
    }

    fn MPI_Group_from_session_pset(pset_name: Text, newgroup: Out<Handle<Group>>) {
        let session = session.get()?;
        newgroup.give(Handle::new(process_set(pset_name.bytes()?)?).within(&session.model))
    }
}

errhandler_functions!(Session, "MPI_Session");
conversion_functions!(Session, "MPI_Session");
