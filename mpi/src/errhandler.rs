//! What happens to an error: the handlers of communicators and windows.

use std::marker::PhantomData;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::abi::*;
use crate::comm::{MPI_COMM_NULL, MPI_COMM_SELF, MPI_COMM_WORLD};
use crate::error::{Error, Result, fail};
use crate::session::Session;
use crate::{code, job};

pub(crate) enum Errhandler {}

impl Kind for Errhandler {
    const NAME: &str = "MPI_Errhandler";
    const CLASS: c_int = MPI_ERR_ERRHANDLER;
    const NULL: Handle<Self> = MPI_ERRHANDLER_NULL;
    /// A function that makes an object from nothing reports to the handler that it is given.
    const RECIPIENT: Option<FindRecipient> = Some(|bits| {
        let handler = Handle::<Self>::from_bits(bits);
        let object = match handler.action().ok()? {
            Action::Call { kind: Session::NAME, .. } => Session::NULL.bits(),
            _ => MPI_COMM_NULL.bits(),
        };
        Some(Recipient { object, handler })
    });
}

constants! { Handle<Errhandler> as Handle::from_bits:
    MPI_ERRHANDLER_NULL = 0x140,
    MPI_ERRORS_ARE_FATAL = 0x141,
    MPI_ERRORS_ABORT = 0x142,
    MPI_ERRORS_RETURN = 0x143,
}

/// Takes a handle and a code.
type Function = extern "C-unwind" fn(&mut usize, &mut c_int, ...);

/// The program's handler for objects of one kind.
#[repr(transparent)]
pub(crate) struct HandlerFunction<T>(Option<Function>, PhantomData<T>);

impl<T> Clone for HandlerFunction<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for HandlerFunction<T> {}
impl<T> Argument for HandlerFunction<T> {}

/// A program has few handler functions, so each keeps one handle for good, for each kind of object.
static FUNCTIONS: Mutex<Vec<(Function, &str)>> = Mutex::new(Vec::new());

enum Action {
    Abort,
    Return,
    Call { function: Function, kind: &'static str },
}

impl Handle<Errhandler> {
    fn action(self) -> Result<Action> {
        if self == MPI_ERRORS_ARE_FATAL || self == MPI_ERRORS_ABORT {
            return Ok(Action::Abort);
        }
        if self == MPI_ERRORS_RETURN {
            return Ok(Action::Return);
        }
        match FUNCTIONS.lock().unwrap().get(self.bits().wrapping_sub(FIRST_ADDRESS)) {
            Some(&(function, kind)) => Ok(Action::Call { function, kind }),
            None => Err(self.invalid()),
        }
    }

    /// Refuses a handler that does not serve objects of kind `T`.
    pub(crate) fn check_for<T: Kind>(self) -> Result {
        match self.action()? {
            Action::Call { kind, .. } if kind != T::NAME => fail!(
                MPI_ERR_ERRHANDLER,
                "this handler was made for an {kind}; make one for an {}",
                T::NAME
            ),
            _ => Ok(()),
        }
    }
}

impl<T: Kind> HandlerFunction<T> {
    pub(crate) fn handle(self) -> Result<Handle<Errhandler>> {
        let Some(function) = self.0 else {
            return fail!(MPI_ERR_ARG, "the handler is null; pass a function");
        };
        let mut functions = FUNCTIONS.lock().unwrap();
        let same = |&(known, kind): &(Function, &str)| {
            std::ptr::fn_addr_eq(known, function) && kind == T::NAME
        };
        let index = functions.iter().position(same).unwrap_or_else(|| {
            functions.push((function, T::NAME));
            functions.len() - 1
        });
        Ok(Handle::from_bits(FIRST_ADDRESS + index))
    }
}

/// An object's handler: zero until the program sets one.
#[derive(Default)]
pub(crate) struct Handler(AtomicUsize);

impl Clone for Handler {
    fn clone(&self) -> Self {
        Self(self.0.load(Relaxed).into())
    }
}

impl Handler {
    fn get(&self) -> Option<Handle<Errhandler>> {
        let bits = self.0.load(Relaxed);
        (bits != 0).then_some(Handle::from_bits(bits))
    }

    pub(crate) fn set(&self, handler: Handle<Errhandler>) {
        self.0.store(handler.bits(), Relaxed);
    }
}

/// An object that has an error handler.
pub(crate) trait Handled: Object {
    fn handler(&self) -> &Handler;
}

/// Finds an object's handler from the bits of its handle.
pub(crate) type FindRecipient = fn(usize) -> Option<Recipient>;
/// A handle of any kind that has a handler.
pub(crate) type Subject = (FindRecipient, usize);

/// An object's handle, and its handler at the time of an error.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recipient {
    object: usize,
    pub(crate) handler: Handle<Errhandler>,
}

impl Recipient {
    /// Leaves the error to the caller.
    pub(crate) const NOBODY: Self = Self { object: 0, handler: MPI_ERRORS_RETURN };

    pub(crate) fn of<T: Handled>(object: &Ref<T>) -> Self {
        let handler = object.handler().get().unwrap_or(MPI_ERRORS_ARE_FATAL);
        Self { object: object.handle().bits(), handler }
    }

    pub(crate) fn find<T: Handled>(bits: usize) -> Option<Self> {
        Some(Self::of(&Handle::<T>::from_bits(bits).get().ok()?))
    }

    /// For errors that belong to no object. MPI 4 moved these from `MPI_COMM_WORLD` to
    /// `MPI_COMM_SELF`; a program that sets no handler on the latter gets the older rule.
    pub(crate) fn fallback() -> Self {
        match (MPI_COMM_SELF.get(), MPI_COMM_WORLD.get()) {
            (Ok(alone), _) if alone.handler().get().is_some() => Self::of(&alone),
            (_, Ok(world)) => Self::of(&world),
            _ => Self { object: MPI_COMM_SELF.bits(), handler: MPI_ERRORS_ARE_FATAL },
        }
    }

    pub(crate) fn aborts(self) -> bool {
        matches!(self.handler.action(), Ok(Action::Abort))
    }

    fn notify(mut self, mut code: c_int, text: &str) {
        match self.handler.action() {
            Ok(Action::Return) => {}
            Ok(Action::Call { function, .. }) => function(&mut self.object, &mut code),
            _ => job::abort(code, text, code == MPI_ERR_PROC_ABORTED),
        }
    }

    /// Calls the handler with an error that the program has raised.
    pub(crate) fn call(self, code: c_int) {
        self.notify(code, &format!("the program raised {}", code::summary(code)));
    }
}

/// Hands an error of `function` to its handler, and gives the code to return.
#[cold]
#[inline(never)]
#[expect(clippy::boxed_local, reason = "callers pass a pointer, and need no room for the error")]
pub(crate) fn raise(mut error: Box<Error>, function: &str, subject: Option<Subject>) -> c_int {
    let class = error.class;
    let text = code::remember(class, function, &error.message);
    if let Some(exception) = error.exception.take() {
        exception.rethrow();
        job::abort(class, &format!("{text}; catch it around this call"), false);
    }
    error
        .recipient
        .or_else(|| subject.and_then(|(find, bits)| find(bits)))
        .unwrap_or_else(Recipient::fallback)
        .notify(class, &text);
    if error.in_status {
        code::remember(MPI_ERR_IN_STATUS, function, &error.message);
        return MPI_ERR_IN_STATUS;
    }
    class
}

/// Makes a kind with a field `handler` [`Handled`], and exports its `create_errhandler`,
/// `set_errhandler`, `get_errhandler` and `call_errhandler`.
macro_rules! errhandler_functions {
    ($kind:ty, $prefix:literal) => {
        const _: () = {
            use $crate::errhandler::{Errhandler, Handled, HandlerFunction, Recipient};

            impl Handled for $kind {
                fn handler(&self) -> &$crate::errhandler::Handler {
                    &self.handler
                }
            }

            symbols!(
                concat!($prefix, "_create_errhandler"),
                (function: HandlerFunction<$kind>, errhandler: Out<Handle<Errhandler>>) -> Result {
                    errhandler.give(function.handle()?)
                }
            );
            symbols!(
                concat!($prefix, "_set_errhandler"),
                (object: Handle<$kind>, errhandler: Handle<Errhandler>) -> Result {
                    // mpi4py sets the handler of a duplicate that is still being made.
                    let object = object.get_even_unfinished()?;
                    errhandler.check_for::<$kind>()?;
                    object.handler.set(errhandler);
                    Ok(())
                }
            );
            symbols!(
                concat!($prefix, "_get_errhandler"),
                (object: Handle<$kind>, errhandler: Out<Handle<Errhandler>>) -> Result {
                    errhandler.give(Recipient::of(&object.get()?).handler)
                }
            );
            symbols!(
                concat!($prefix, "_call_errhandler"),
                (object: Handle<$kind>, errorcode: c_int) -> Result {
                    object.get().map(|object| Recipient::of(&object).call(errorcode))
                }
            );
        };
    };
}

export!(
    fn MPI_Errhandler_free(errhandler: Out<Handle<Errhandler>>) -> Result {
        errhandler.get().action()?;
        errhandler.give(MPI_ERRHANDLER_NULL)
    }
);

conversion_functions!(Errhandler, "MPI_Errhandler", |_| None);
