//! The names of data representations. A program may add some that convert nothing.

use std::sync::Mutex;

use super::without_file;
use crate::abi::*;
use crate::error::{Result, fail};

c_types! {
    Converter(usize) = "MPI_Datarep_conversion_function *";
    LargeConverter(usize) = "MPI_Datarep_conversion_function_c *";
    ExtentFunction(usize) = "MPI_Datarep_extent_function *";
}

constants! { c_int: MPI_MAX_DATAREP_STRING = 128 }
constants! { Converter as Converter: MPI_CONVERSION_FN_NULL = 0 }
constants! { LargeConverter as LargeConverter: MPI_CONVERSION_FN_NULL_C = 0 }

pub(super) const NATIVE: &str = "native";
pub(super) const EXTERNAL: &str = "external32";

/// The standard has no way to remove one.
static REGISTERED: Mutex<Vec<&str>> = Mutex::new(Vec::new());

fn trimmed(name: Text) -> Result<String> {
    Ok(String::from_utf8_lossy(name.bytes()?).trim().into())
}

fn find_among(registered: &[&'static str], name: &str) -> Option<&'static str> {
    let mut known = [NATIVE, "internal", EXTERNAL].iter().chain(registered);
    known.find(|known| known.eq_ignore_ascii_case(name)).copied()
}

pub(super) fn find(name: Text) -> Result<&'static str> {
    let name = trimmed(name)?;
    match find_among(&REGISTERED.lock().unwrap(), &name) {
        Some(known) => Ok(known),
        None => fail!(
            MPI_ERR_UNSUPPORTED_DATAREP,
            "{name:?} is not a known data representation; pass {NATIVE:?} or {EXTERNAL:?}"
        ),
    }
}

/// Data that is not converted has its native extents, so the function that gives them is never called.
fn register(name: Text, converters: [usize; 2]) -> Result {
    let (name, mut registered) = (trimmed(name)?, REGISTERED.lock().unwrap());
    if !(1..MPI_MAX_DATAREP_STRING as usize).contains(&name.len()) {
        return fail!(MPI_ERR_ARG, "pass a name of 1 to {} bytes", MPI_MAX_DATAREP_STRING - 1);
    }
    if find_among(&registered, &name).is_some() {
        return fail!(MPI_ERR_DUP_DATAREP, "{name:?} exists already; choose another name");
    }
    if converters != [0; 2] {
        return fail!(
            MPI_ERR_UNSUPPORTED_OPERATION,
            "ringbell calls no conversion functions; use {EXTERNAL:?}, or convert the data yourself"
        );
    }
    registered.push(name.leak());
    Ok(())
}

export!(
    fn MPI_Register_datarep(
        datarep: Text,
        read_conversion_fn: Converter,
        write_conversion_fn: Converter,
        _dtype_file_extent_fn: ExtentFunction,
        _extra_state: BufferMut,
    ) -> Result {
        without_file(|| register(datarep, [read_conversion_fn.0, write_conversion_fn.0]))
    }

    fn MPI_Register_datarep_c(
        datarep: Text,
        read_conversion_fn: LargeConverter,
        write_conversion_fn: LargeConverter,
        _dtype_file_extent_fn: ExtentFunction,
        _extra_state: BufferMut,
    ) -> Result {
        without_file(|| register(datarep, [read_conversion_fn.0, write_conversion_fn.0]))
    }
);
