//! Error codes, their classes and their strings. Our own codes are plain classes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::abi::*;
use crate::error::{Result, fail};

/// A code or a class that the program has added. A class is its own class.
struct Added {
    class: c_int,
    string: Option<Vec<u8>>,
}

static ADDED: Mutex<BTreeMap<c_int, Added>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// This thread's latest error, in which `MPI_Error_string` finds the details.
    static LATEST: RefCell<Option<(c_int, String)>> = const { RefCell::new(None) };
}

/// Formats the message of an error of `function`, and keeps that for `MPI_Error_string`.
pub(crate) fn remember(code: c_int, function: &str, message: &str) -> String {
    let name = describe_class(code).map_or("an error that the program defined", |(name, _)| name);
    let text = format!("{function} failed with {name}: {message}");
    // Thread-local storage is gone by the time that `atexit` functions run.
    let _ = LATEST.try_with(|latest| latest.replace(Some((code, text.clone()))));
    text
}

/// For any number.
pub(crate) fn summary(code: c_int) -> String {
    match meaning(code) {
        Ok(text) if !text.is_empty() => String::from_utf8_lossy(&text).into(),
        _ => format!("error {code}"),
    }
}

/// The value of `MPI_LASTUSEDCODE`.
pub(crate) fn last_class() -> c_int {
    let added = ADDED.lock().unwrap();
    added.values().map(|added| added.class).fold(MPI_ERR_LASTCODE, c_int::max)
}

fn with_added<T>(code: c_int, access: impl FnOnce(&mut Added) -> T) -> Result<T> {
    match ADDED.lock().unwrap().get_mut(&code) {
        Some(added) => Ok(access(added)),
        None if describe_class(code).is_some() => {
            fail!(MPI_ERR_ARG, "error {code} is predefined; pass one that the program has added")
        }
        None => fail!(MPI_ERR_ARG, "{code} is not an error code; pass one that a call returned"),
    }
}

fn meaning(code: c_int) -> Result<Vec<u8>> {
    match describe_class(code) {
        Some((name, meaning)) => Ok(format!("{name}: {meaning}").into()),
        None => with_added(code, |added| added.string.clone().unwrap_or_default()),
    }
}

fn class_of(code: c_int) -> Result<c_int> {
    describe_class(code).map_or_else(|| with_added(code, |added| added.class), |_| Ok(code))
}

/// A code of `class`, or a new class.
fn add(class: Option<c_int>) -> c_int {
    let mut added = ADDED.lock().unwrap();
    let code = added.last_key_value().map_or(MPI_ERR_LASTCODE, |(&last, _)| last) + 1;
    added.insert(code, Added { class: class.unwrap_or(code), string: None });
    code
}

fn remove(code: c_int, as_class: bool) -> Result {
    let (class, has_string) = with_added(code, |added| (added.class, added.string.is_some()))?;
    if (class == code) != as_class {
        let (noun, function) = if as_class { ("class", "code") } else { ("code", "class") };
        return fail!(
            MPI_ERR_ARG,
            "{code} is not an error {noun}; call MPI_Remove_error_{function}"
        );
    }
    let mut added = ADDED.lock().unwrap();
    if has_string || (as_class && added.values().filter(|added| added.class == code).count() > 1) {
        return fail!(MPI_ERR_OTHER, "error {code} still has a string or codes; remove them first");
    }
    added.remove(&code);
    Ok(())
}

export!(
    fn MPI_Error_class(errorcode: c_int, errorclass: Out<c_int>) -> Result {
        errorclass.give(class_of(errorcode)?)
    }

    fn MPI_Error_string(
        errorcode: c_int,
        string: ArrayMut<c_char>,
        resultlen: Out<c_int>,
    ) -> Result {
        let text = match LATEST.try_with(|latest| latest.borrow().clone()) {
            Ok(Some((code, text))) if code == errorcode && code <= MPI_ERR_LASTCODE => {
                text[..text.floor_char_boundary(MPI_MAX_ERROR_STRING as usize - 1)].into()
            }
            _ => meaning(errorcode)?,
        };
        resultlen.give(string.fill_text(text, MPI_MAX_ERROR_STRING)?)
    }

    fn MPI_Add_error_class(errorclass: Out<c_int>) -> Result {
        errorclass.give(add(None))
    }

    fn MPI_Add_error_code(errorclass: c_int, errorcode: Out<c_int>) -> Result {
        errorcode.give(add(Some(class_of(errorclass)?)))
    }

    fn MPI_Add_error_string(errorcode: c_int, string: Text) -> Result {
        let string = string.bytes()?;
        with_added(errorcode, |added| added.string = Some(string.into()))
    }

    fn MPI_Remove_error_class(errorclass: c_int) -> Result {
        remove(errorclass, true)
    }

    fn MPI_Remove_error_code(errorcode: c_int) -> Result {
        remove(errorcode, false)
    }

    fn MPI_Remove_error_string(errorcode: c_int) -> Result {
        with_added(errorcode, |added| added.string = None)
    }
);
