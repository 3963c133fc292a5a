//! Functions that are exported so that programs link and load, but only raise an error.
//! The table in docs/mpi.md lists them.

use crate::abi::*;
use crate::error::{Result, fail};

/// Exports functions whose whole body is a call of `$refuse`.
macro_rules! unsupported {
    ($refuse:ident: $($($name:ident),+ ($($parameters:tt)*);)*) => {
        $(unsupported!(@ $refuse, [$($name)+] ($($parameters)*));)*
    };
    (@ $refuse:ident, [$($name:ident)+] $parameters:tt) => {
        $(unsupported!(@ $refuse, $name $parameters);)+
    };
    (@ $refuse:ident, $name:ident ($($arg:ident: $type:ty),* $(,)?)) => {
        #[allow(unused_variables)]
        const _: () = {
            symbols!(stringify!($name), ($($arg: $type),*) -> Result { $refuse() });
        };

        #[cfg(test)]
        inventory::submit!($crate::unsupported::Listed(stringify!($name)));
    };
}

mod process;

#[inline(never)]
fn refuse() -> Result {
    fail!(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "ringbell does not implement this function; avoid the call, or run the program with \
         another MPI library"
    )
}

#[cfg(test)]
struct Listed(&'static str);

#[cfg(test)]
inventory::collect!(Listed);

/// The table's first column names functions, where a final `*` stands for any ending.
#[test]
fn the_docs_list_these_functions_and_no_others() {
    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/mpi.md"));
    let docs = docs.unwrap();
    let section = docs.split("\n## ").find(|section| section.starts_with("Not implemented"));
    let cells = section.unwrap().lines().filter_map(|line| line.split('|').nth(1));
    let patterns = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    let matches = |pattern: &str, name: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    };
    let refused = Vec::from_iter(inventory::iter::<Listed>().map(|listed| listed.0));
    for pattern in &patterns {
        assert!(refused.iter().any(|name| matches(pattern, name)), "{pattern} is implemented");
    }
    for name in header::functions().iter().map(|function| function.name.trim_end_matches("_c")) {
        let converts = name.ends_with("_toint") || name.ends_with("_fromint");
        let listed = !converts && patterns.iter().any(|pattern| matches(pattern, name));
        assert_eq!(listed, refused.contains(&name), "the table is wrong about {name}");
    }
}
