//! What happens to an error: handlers, classes and strings.

use std::cell::RefCell;
use std::sync::Mutex;

use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_SELF, MPI_COMM_WORLD};
use crate::error::{Error, Result, fail};
use crate::job;

pub(crate) enum Errhandler {}

impl Kind for Errhandler {
    const NAME: &str = "MPI_Errhandler";
    const CLASS: c_int = MPI_ERR_ERRHANDLER;
    const NULL: Handle<Self> = MPI_ERRHANDLER_NULL;
}

constants! { Handle<Errhandler> as Handle::from_bits:
    MPI_ERRHANDLER_NULL = 0x140,
    MPI_ERRORS_ARE_FATAL = 0x141,
    MPI_ERRORS_ABORT = 0x142,
    MPI_ERRORS_RETURN = 0x143,
}

pub(crate) type HandlerFunction = extern "C" fn(&mut Handle<Comm>, &mut c_int, ...);

impl Argument for Option<HandlerFunction> {}

/// A program has few handler functions, so each keeps one handle for good.
static FUNCTIONS: Mutex<Vec<HandlerFunction>> = Mutex::new(Vec::new());

thread_local! {
    /// This thread's latest error. Codes are plain classes, so `MPI_Error_string` finds the
    /// particulars here.
    static LATEST: RefCell<Option<(c_int, String)>> = const { RefCell::new(None) };
}

enum Action {
    Abort,
    Return,
    Call(HandlerFunction),
}

impl Handle<Errhandler> {
    fn action(self) -> Result<Action> {
        if self == MPI_ERRORS_ARE_FATAL || self == MPI_ERRORS_ABORT {
            return Ok(Action::Abort);
        }
        if self == MPI_ERRORS_RETURN {
            return Ok(Action::Return);
        }
        let index = self.bits().wrapping_sub(FIRST_ADDRESS);
        let function = FUNCTIONS.lock().unwrap().get(index).copied();
        function.map(Action::Call).ok_or_else(|| self.invalid())
    }
}

/// A communicator, and its handler at the time of an error.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recipient {
    comm: Handle<Comm>,
    handler: Handle<Errhandler>,
}

impl Recipient {
    pub(crate) fn of(comm: &Ref<Comm>) -> Self {
        Self { comm: comm.handle(), handler: comm.errhandler().unwrap_or(MPI_ERRORS_ARE_FATAL) }
    }

    /// For errors that belong to no communicator. MPI 4 moved these from `MPI_COMM_WORLD` to
    /// `MPI_COMM_SELF`; a program that sets no handler on the latter gets the older rule.
    fn fallback() -> Self {
        match (MPI_COMM_SELF.get(), MPI_COMM_WORLD.get()) {
            (Ok(alone), _) if alone.errhandler().is_some() => Self::of(&alone),
            (_, Ok(world)) => Self::of(&world),
            _ => Self { comm: MPI_COMM_SELF, handler: MPI_ERRORS_ARE_FATAL },
        }
    }

    pub(crate) fn aborts(self) -> bool {
        matches!(self.handler.action(), Ok(Action::Abort))
    }

    fn notify(mut self, mut code: c_int, text: &str) {
        match self.handler.action() {
            Ok(Action::Return) => {}
            Ok(Action::Call(function)) => function(&mut self.comm, &mut code),
            _ => job::abort(code, text),
        }
    }
}

/// Hands an error of `function` to its handler, and gives the code to return.
#[cold]
#[inline(never)]
pub(crate) fn raise(error: Error, function: &str, comm: Option<Handle<Comm>>) -> c_int {
    let class = error.class();
    let (name, _) = describe_class(class).unwrap_or_default();
    let text = format!("{function} failed with {name}: {}", error.message());
    // Thread-local storage is gone by the time that `atexit` functions run.
    let _ = LATEST.try_with(|latest| latest.replace(Some((class, text.clone()))));
    (error.recipient())
        .or_else(|| Some(Recipient::of(&comm?.get().ok()?)))
        .unwrap_or_else(Recipient::fallback)
        .notify(class, &text);
    class
}

fn describe(code: c_int) -> Result<String> {
    match describe_class(code) {
        Some((name, meaning)) => Ok(format!("{name}: {meaning}")),
        None => fail!(MPI_ERR_ARG, "{code} is no error code; pass one that a call returned"),
    }
}

export!(
    fn MPI_Comm_create_errhandler(
        function: Option<HandlerFunction>,
        errhandler: Out<Handle<Errhandler>>,
    ) -> Result {
        let Some(function) = function else {
            return fail!(MPI_ERR_ARG, "the handler is null; pass a function");
        };
        let mut functions = FUNCTIONS.lock().unwrap();
        let known = (functions.iter()).position(|&known| std::ptr::fn_addr_eq(known, function));
        let index = known.unwrap_or_else(|| {
            functions.push(function);
            functions.len() - 1
        });
        errhandler.set(Handle::from_bits(FIRST_ADDRESS + index));
        Ok(())
    }

    fn MPI_Comm_set_errhandler(comm: Handle<Comm>, errhandler: Handle<Errhandler>) -> Result {
        errhandler.action()?;
        comm.get()?.set_errhandler(errhandler);
        Ok(())
    }

    fn MPI_Comm_get_errhandler(comm: Handle<Comm>, errhandler: Out<Handle<Errhandler>>) -> Result {
        errhandler.set(Recipient::of(&comm.get()?).handler);
        Ok(())
    }

    fn MPI_Comm_call_errhandler(comm: Handle<Comm>, errorcode: c_int) -> Result {
        let meaning = describe(errorcode).unwrap_or_else(|_| format!("error {errorcode}"));
        let text = format!("MPI_Comm_call_errhandler raised {meaning}");
        Recipient::of(&comm.get()?).notify(errorcode, &text);
        Ok(())
    }

    fn MPI_Errhandler_free(errhandler: Out<Handle<Errhandler>>) -> Result {
        errhandler.get().action()?;
        errhandler.set(MPI_ERRHANDLER_NULL);
        Ok(())
    }

    fn MPI_Error_class(errorcode: c_int, errorclass: Out<c_int>) -> Result {
        describe(errorcode)?;
        errorclass.set(errorcode);
        Ok(())
    }

    fn MPI_Error_string(
        errorcode: c_int,
        string: ArrayMut<c_char>,
        resultlen: Out<c_int>,
    ) -> Result {
        let text = match LATEST.try_with(|latest| latest.borrow().clone()) {
            Ok(Some((class, text))) if class == errorcode => text,
            _ => describe(errorcode)?,
        };
        resultlen.set(string.fill_text(&text, MPI_MAX_ERROR_STRING)?);
        Ok(())
    }
);
