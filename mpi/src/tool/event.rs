//! Events, their sources, and enumerations. There are none, so every index and handle is refused.

use super::types::*;
use super::{Reply, bad_handle, bad_index, give_count, give_index, initialised};
use crate::abi::*;
use crate::datatype::Type;
use crate::info::Info;

/// Exports functions that give the error after their parameters.
macro_rules! refusing {
    ($($name:ident($($arg:ident: $type:ty),* $(,)?) => $error:expr;)*) => {$(
        #[allow(unused_variables)]
        const _: () = {
            symbols!(stringify!($name), ($($arg: $type),*) -> Reply {
                drop(initialised()?);
                Err($error.into())
            });
        };
    )*};
}

export!(
    fn MPI_T_event_get_num(num_events: Out<c_int>) -> Reply {
        give_count(0, num_events)
    }

    fn MPI_T_source_get_num(num_sources: Out<c_int>) -> Reply {
        give_count(0, num_sources)
    }

    fn MPI_T_event_get_index(name: Text, event_index: Out<c_int>) -> Reply {
        give_index([""; 0], name, event_index)
    }
);

type Int = *mut c_int;
type Chars = *mut c_char;

refusing! {
    MPI_T_enum_get_info(items: Enum, number: Int, name: Chars, name_len: Int) => bad_handle();
    MPI_T_enum_get_item(items: Enum, index: c_int, value: Int, name: Chars, name_len: Int) => bad_handle();

    MPI_T_event_get_info(
        index: c_int, name: Chars, name_len: Int, verbosity: Int, datatypes: *mut Handle<Type>,
        displacements: *mut Aint, elements: Int, items: *mut Enum, info: *mut Handle<Info>,
        text: Chars, text_len: Int, bind: Int,
    ) => bad_index("event", index);
    MPI_T_event_handle_alloc(
        index: c_int, object: BufferMut, info: Handle<Info>, handle: *mut Registration,
    ) => bad_index("event", index);
    MPI_T_event_handle_free(handle: Registration, state: BufferMut, function: OnFree) => bad_handle();
    MPI_T_event_handle_get_info(handle: Registration, info: *mut Handle<Info>) => bad_handle();
    MPI_T_event_handle_set_info(handle: Registration, info: Handle<Info>) => bad_handle();
    MPI_T_event_callback_get_info(handle: Registration, safety: Safety, info: *mut Handle<Info>) => bad_handle();
    MPI_T_event_callback_set_info(handle: Registration, safety: Safety, info: Handle<Info>) => bad_handle();
    MPI_T_event_register_callback(
        handle: Registration, safety: Safety, info: Handle<Info>, state: BufferMut, function: OnEvent,
    ) => bad_handle();
    MPI_T_event_set_dropped_handler(handle: Registration, function: OnDrop) => bad_handle();
    MPI_T_event_copy(event: Event, buf: BufferMut) => bad_handle();
    MPI_T_event_read(event: Event, element: c_int, buf: BufferMut) => bad_handle();
    MPI_T_event_get_source(event: Event, source: Int) => bad_handle();
    MPI_T_event_get_timestamp(event: Event, ticks: *mut LargeCount) => bad_handle();

    MPI_T_source_get_info(
        index: c_int, name: Chars, name_len: Int, text: Chars, text_len: Int, ordering: *mut Ordering,
        ticks_per_second: *mut LargeCount, max_ticks: *mut LargeCount, info: *mut Handle<Info>,
    ) => bad_index("source", index);
    MPI_T_source_get_timestamp(index: c_int, ticks: *mut LargeCount) => bad_index("source", index);
}
