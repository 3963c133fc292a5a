//! The tool interface's handles and constants.

use crate::abi::*;

c_types! {
    Enum(usize) = "MPI_T_enum";
    Control(usize) = "MPI_T_cvar_handle";
    Counter(usize) = "MPI_T_pvar_handle";
    ToolSession(usize) = "MPI_T_pvar_session";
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
constants! { ToolSession as ToolSession: MPI_T_PVAR_SESSION_NULL = 0 }

constants! { c_int:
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
