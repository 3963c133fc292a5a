//! The tool interface: settings as control variables, and counters as performance variables.
//!
//! It needs neither `MPI_Init` nor a session. Its errors are returned, and call no handler.

mod category;
mod control;
mod event;
mod performance;
mod types;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use ringbell_transport::Setting;

use crate::abi::*;
use crate::errhandler::Subject;
use crate::error::{Error, Result, fail};
use crate::{code, world};
pub(crate) use control::with_settings;
use performance::Measurement;

/// The result of a function of this interface.
type Reply<T = ()> = std::result::Result<T, Refusal>;

pub(crate) struct Refusal(Box<Error>);

/// The interface has one class for all bad arguments that have none of their own.
impl From<Box<Error>> for Refusal {
    fn from(mut error: Box<Error>) -> Self {
        if error.class < MPI_T_ERR_CANNOT_INIT {
            error.class = MPI_T_ERR_INVALID;
        }
        Self(error)
    }
}

impl Outcome for Reply {
    type Returned = c_int;

    fn deliver(
        function: &'static str,
        _: Option<Subject>,
        checked: Result,
        body: impl FnOnce() -> Self,
    ) -> c_int {
        let Err(Refusal(error)) = checked.map_err(Refusal::from).and_then(|()| body()) else {
            return MPI_SUCCESS;
        };
        code::remember(error.class, function, &error.message);
        error.class
    }
}

/// The live handles, by their numbers.
struct Tools {
    /// Calls of `MPI_T_init_thread` that no `MPI_T_finalize` has undone.
    users: usize,
    /// No number is used twice, so a stale handle names nothing.
    last_handle: usize,
    controls: BTreeMap<usize, &'static Setting>,
    sessions: BTreeMap<usize, BTreeMap<usize, Measurement>>,
}

static TOOLS: Mutex<Tools> = Mutex::new(Tools {
    users: 0,
    last_handle: FIRST_ADDRESS,
    controls: BTreeMap::new(),
    sessions: BTreeMap::new(),
});

impl Tools {
    fn new_handle(&mut self) -> usize {
        self.last_handle += 1;
        self.last_handle
    }
}

fn initialised() -> Result<MutexGuard<'static, Tools>> {
    let tools = TOOLS.lock().unwrap();
    if tools.users == 0 {
        return fail!(MPI_T_ERR_NOT_INITIALIZED, "call MPI_T_init_thread first");
    }
    Ok(tools)
}

fn give_count(count: usize, num: Out<c_int>) -> Reply {
    drop(initialised()?);
    Ok(num.give(narrow(count))?)
}

fn bad_index(noun: &str, index: c_int) -> Box<Error> {
    let message = format!("there is no {noun} {index}; pass an index below their number");
    Error::new(MPI_T_ERR_INVALID_INDEX, message)
}

fn bad_handle() -> Box<Error> {
    Error::new(MPI_T_ERR_INVALID_HANDLE, "the handle was freed, or never made; pass a valid handle")
}

fn nth<T>(items: impl IntoIterator<Item = T>, noun: &str, index: c_int) -> Result<T> {
    drop(initialised()?);
    items.into_iter().nth(index as usize).ok_or_else(|| bad_index(noun, index))
}

/// Gives the position of `name` among `names`.
fn give_index(
    names: impl IntoIterator<Item = impl AsRef<str>>,
    name: Text,
    index: Out<c_int>,
) -> Reply {
    drop(initialised()?);
    let name = String::from_utf8_lossy(name.bytes()?).into_owned();
    let found: Result<_> = match names.into_iter().position(|known| known.as_ref() == name) {
        Some(position) => Ok(position),
        None => fail!(MPI_T_ERR_INVALID_NAME, "{name:?} is not known; list the names by index"),
    };
    Ok(index.give(narrow(found?))?)
}

/// A null `length` asks for nothing, and a null `buffer` for the length alone.
fn give_text(text: &str, buffer: ArrayMut<c_char>, length: OptionalOut<c_int>) -> Result {
    let Some(length) = length.wanted() else { return Ok(()) };
    if buffer.address() == 0 {
        length.set(0);
    }
    buffer.offer_text(text, length.cell())
}

export!(
    fn MPI_T_init_thread(required: c_int, provided: Out<c_int>) -> Reply {
        TOOLS.lock().unwrap().users += 1;
        Ok(provided.give(world::thread_level(required))?)
    }

    fn MPI_T_finalize() -> Reply {
        let mut tools = initialised()?;
        tools.users -= 1;
        if tools.users == 0 {
            tools.controls.clear();
            tools.sessions.clear();
        }
        Ok(())
    }
);
