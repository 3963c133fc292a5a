//! The tool interface.

use crate::abi::*;
use crate::datatype::Type;
use crate::errhandler::Recipient;
use crate::error::Result;
use crate::info::Info;

/// By the standard, these functions never call a handler: a tool asks, and goes on without.
#[inline(never)]
fn decline() -> Result {
    super::refuse().map_err(|error| error.sent_to(Recipient::NOBODY))
}

c_types! {
    Enum(usize) = "MPI_T_enum";
    Control(usize) = "MPI_T_cvar_handle";
    Counter(usize) = "MPI_T_pvar_handle";
    Session(usize) = "MPI_T_pvar_session";
    Event(usize) = "MPI_T_event_instance";
    Registration(usize) = "MPI_T_event_registration";
    Safety(c_int) = "MPI_T_cb_safety";
    Ordering(c_int) = "MPI_T_source_order";
    OnEvent(usize) = "MPI_T_event_cb_function *";
    OnFree(usize) = "MPI_T_event_free_cb_function *";
    OnDrop(usize) = "MPI_T_event_dropped_cb_function *";
}

constants! { Enum as Enum: MPI_T_ENUM_NULL = 0 }
constants! { Control as Control: MPI_T_CVAR_HANDLE_NULL = 0 }
constants! { Counter as Counter: MPI_T_PVAR_HANDLE_NULL = 0, MPI_T_PVAR_ALL_HANDLES = 1 }
constants! { Session as Session: MPI_T_PVAR_SESSION_NULL = 0 }

constants! { c_int:
    MPI_T_ERR_CANNOT_INIT = 1001, MPI_T_ERR_NOT_ACCESSIBLE = 1002, MPI_T_ERR_NOT_INITIALIZED = 1003,
    MPI_T_ERR_NOT_SUPPORTED = 1004, MPI_T_ERR_MEMORY = 1005, MPI_T_ERR_INVALID = 1006,
    MPI_T_ERR_INVALID_INDEX = 1007, MPI_T_ERR_INVALID_ITEM = 1008, MPI_T_ERR_INVALID_SESSION = 1009,
    MPI_T_ERR_INVALID_HANDLE = 1010, MPI_T_ERR_INVALID_NAME = 1011, MPI_T_ERR_OUT_OF_HANDLES = 1012,
    MPI_T_ERR_OUT_OF_SESSIONS = 1013, MPI_T_ERR_CVAR_SET_NOT_NOW = 1014,
    MPI_T_ERR_CVAR_SET_NEVER = 1015, MPI_T_ERR_PVAR_NO_WRITE = 1016,
    MPI_T_ERR_PVAR_NO_STARTSTOP = 1017, MPI_T_ERR_PVAR_NO_ATOMIC = 1018,

    MPI_T_VERBOSITY_USER_BASIC = 9, MPI_T_VERBOSITY_USER_DETAIL = 10, MPI_T_VERBOSITY_USER_ALL = 12,
    MPI_T_VERBOSITY_TUNER_BASIC = 17, MPI_T_VERBOSITY_TUNER_DETAIL = 18, MPI_T_VERBOSITY_TUNER_ALL = 20,
    MPI_T_VERBOSITY_MPIDEV_BASIC = 33, MPI_T_VERBOSITY_MPIDEV_DETAIL = 34, MPI_T_VERBOSITY_MPIDEV_ALL = 36,

    MPI_T_BIND_NO_OBJECT = 1, MPI_T_BIND_MPI_COMM = 2, MPI_T_BIND_MPI_DATATYPE = 3,
    MPI_T_BIND_MPI_ERRHANDLER = 4, MPI_T_BIND_MPI_FILE = 5, MPI_T_BIND_MPI_GROUP = 6,
    MPI_T_BIND_MPI_OP = 7, MPI_T_BIND_MPI_REQUEST = 8, MPI_T_BIND_MPI_WIN = 9,
    MPI_T_BIND_MPI_MESSAGE = 10, MPI_T_BIND_MPI_INFO = 11, MPI_T_BIND_MPI_SESSION = 12,

    MPI_T_SCOPE_CONSTANT = 1, MPI_T_SCOPE_READONLY = 2, MPI_T_SCOPE_LOCAL = 3, MPI_T_SCOPE_GROUP = 4,
    MPI_T_SCOPE_GROUP_EQ = 5, MPI_T_SCOPE_ALL = 6, MPI_T_SCOPE_ALL_EQ = 7,

    MPI_T_PVAR_CLASS_STATE = 1, MPI_T_PVAR_CLASS_LEVEL = 2, MPI_T_PVAR_CLASS_SIZE = 3,
    MPI_T_PVAR_CLASS_PERCENTAGE = 4, MPI_T_PVAR_CLASS_HIGHWATERMARK = 5,
    MPI_T_PVAR_CLASS_LOWWATERMARK = 6, MPI_T_PVAR_CLASS_COUNTER = 7, MPI_T_PVAR_CLASS_AGGREGATE = 8,
    MPI_T_PVAR_CLASS_TIMER = 9, MPI_T_PVAR_CLASS_GENERIC = 10,
}

type Int = *mut c_int;
type Chars = *mut c_char;

unsupported! { decline:
    MPI_T_init_thread(required: c_int, provided: Int);
    MPI_T_finalize();
    MPI_T_category_changed, MPI_T_category_get_num, MPI_T_cvar_get_num, MPI_T_event_get_num,
    MPI_T_pvar_get_num, MPI_T_source_get_num(number: Int);
    MPI_T_category_get_index, MPI_T_cvar_get_index, MPI_T_event_get_index(name: Text, index: Int);

    MPI_T_category_get_categories, MPI_T_category_get_cvars, MPI_T_category_get_events,
    MPI_T_category_get_pvars(index: c_int, room: c_int, indices: Int);
    MPI_T_category_get_num_events(index: c_int, number: Int);
    MPI_T_category_get_info(
        index: c_int, name: Chars, name_len: Int, text: Chars, text_len: Int, cvars: Int, pvars: Int,
        categories: Int,
    );
    MPI_T_enum_get_info(items: Enum, number: Int, name: Chars, name_len: Int);
    MPI_T_enum_get_item(items: Enum, index: c_int, value: Int, name: Chars, name_len: Int);

    MPI_T_cvar_get_info(
        index: c_int, name: Chars, name_len: Int, verbosity: Int, datatype: *mut Handle<Type>,
        items: *mut Enum, text: Chars, text_len: Int, bind: Int, scope: Int,
    );
    MPI_T_cvar_handle_alloc(index: c_int, object: BufferMut, handle: *mut Control, count: Int);
    MPI_T_cvar_handle_free(handle: *mut Control);
    MPI_T_cvar_read(handle: Control, buf: BufferMut);
    MPI_T_cvar_write(handle: Control, buf: Buffer);

    MPI_T_pvar_get_index(name: Text, var_class: c_int, index: Int);
    MPI_T_pvar_get_info(
        index: c_int, name: Chars, name_len: Int, verbosity: Int, var_class: Int,
        datatype: *mut Handle<Type>, items: *mut Enum, text: Chars, text_len: Int, bind: Int,
        readonly: Int, continuous: Int, atomic: Int,
    );
    MPI_T_pvar_session_create, MPI_T_pvar_session_free(session: *mut Session);
    MPI_T_pvar_handle_alloc(session: Session, index: c_int, object: BufferMut, handle: *mut Counter, count: Int);
    MPI_T_pvar_handle_free(session: Session, handle: *mut Counter);
    MPI_T_pvar_start, MPI_T_pvar_stop, MPI_T_pvar_reset(session: Session, handle: Counter);
    MPI_T_pvar_read, MPI_T_pvar_readreset(session: Session, handle: Counter, buf: BufferMut);
    MPI_T_pvar_write(session: Session, handle: Counter, buf: Buffer);

    MPI_T_event_get_info(
        index: c_int, name: Chars, name_len: Int, verbosity: Int, datatypes: *mut Handle<Type>,
        displacements: *mut Aint, elements: Int, items: *mut Enum, info: *mut Handle<Info>,
        text: Chars, text_len: Int, bind: Int,
    );
    MPI_T_event_handle_alloc(index: c_int, object: BufferMut, info: Handle<Info>, handle: *mut Registration);
    MPI_T_event_handle_free(handle: Registration, state: BufferMut, function: OnFree);
    MPI_T_event_handle_get_info(handle: Registration, info: *mut Handle<Info>);
    MPI_T_event_handle_set_info(handle: Registration, info: Handle<Info>);
    MPI_T_event_callback_get_info(handle: Registration, safety: Safety, info: *mut Handle<Info>);
    MPI_T_event_callback_set_info(handle: Registration, safety: Safety, info: Handle<Info>);
    MPI_T_event_register_callback(
        handle: Registration, safety: Safety, info: Handle<Info>, state: BufferMut, function: OnEvent,
    );
    MPI_T_event_set_dropped_handler(handle: Registration, function: OnDrop);
    MPI_T_event_copy(event: Event, buf: BufferMut);
    MPI_T_event_read(event: Event, element: c_int, buf: BufferMut);
    MPI_T_event_get_source(event: Event, source: Int);
    MPI_T_event_get_timestamp(event: Event, ticks: *mut LargeCount);

    MPI_T_source_get_info(
        index: c_int, name: Chars, name_len: Int, text: Chars, text_len: Int, ordering: *mut Ordering,
        ticks_per_second: *mut LargeCount, max_ticks: *mut LargeCount, info: *mut Handle<Info>,
    );
    MPI_T_source_get_timestamp(index: c_int, ticks: *mut LargeCount);
}
