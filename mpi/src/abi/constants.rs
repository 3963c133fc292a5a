//! The plain constants of the MPI 5.0 standard ABI. Handles stand beside their objects.

use std::ptr::without_provenance_mut;

use super::{BufferMut, c_int};

/// No memory and no handle of ours lies below this; the ABI's own constants do.
pub(crate) const FIRST_ADDRESS: usize = 4096;

constants! { c_int:
    MPI_VERSION = 5,
    MPI_SUBVERSION = 0,
    MPI_ABI_VERSION = 1,
    MPI_ABI_SUBVERSION = 0,
}

constants! { c_int:
    MPI_ANY_SOURCE = -1,
    MPI_ANY_TAG = -2,
    MPI_PROC_NULL = -3,
    MPI_ROOT = -4,
    MPI_UNDEFINED = -32766,
}

constants! { BufferMut as without_provenance_mut:
    MPI_BOTTOM = 0,
    MPI_IN_PLACE = 1,
    MPI_BUFFER_AUTOMATIC = 2,
}

constants! { c_int:
    MPI_MAX_ERROR_STRING = 512,
    MPI_MAX_INFO_KEY = 256,
    MPI_MAX_INFO_VAL = 1024,
    MPI_MAX_LIBRARY_VERSION_STRING = 8192,
    MPI_MAX_OBJECT_NAME = 128,
    MPI_MAX_PROCESSOR_NAME = 256,
    MPI_MAX_STRINGTAG_LEN = 1024,
    MPI_BSEND_OVERHEAD = 512,
}

constants! { c_int:
    MPI_THREAD_SINGLE = 0,
    MPI_THREAD_FUNNELED = 1024,
    MPI_THREAD_SERIALIZED = 2048,
    MPI_THREAD_MULTIPLE = 4096,
}

constants! { c_int:
    MPI_IDENT = 201,
    MPI_CONGRUENT = 202,
    MPI_SIMILAR = 203,
    MPI_UNEQUAL = 204,
}

macro_rules! error_classes {
    ($($name:ident = $value:literal $meaning:literal,)*) => {
        constants! { c_int: $($name = $value,)* }

        /// The name and the meaning of an error class.
        pub(crate) fn describe_class(class: c_int) -> Option<(&'static str, &'static str)> {
            match class {
                $($name => Some((stringify!($name), $meaning)),)*
                _ => None,
            }
        }
    };
}

error_classes! {
    MPI_SUCCESS = 0 "no error",
    MPI_ERR_BUFFER = 1 "bad buffer address",
    MPI_ERR_COUNT = 2 "bad count",
    MPI_ERR_TYPE = 3 "bad datatype",
    MPI_ERR_TAG = 4 "bad tag",
    MPI_ERR_COMM = 5 "bad communicator",
    MPI_ERR_RANK = 6 "bad rank",
    MPI_ERR_REQUEST = 7 "bad request",
    MPI_ERR_ROOT = 8 "bad root",
    MPI_ERR_GROUP = 9 "bad group",
    MPI_ERR_OP = 10 "bad reduction",
    MPI_ERR_TOPOLOGY = 11 "bad topology",
    MPI_ERR_DIMS = 12 "bad dimensions",
    MPI_ERR_ARG = 13 "bad argument",
    MPI_ERR_UNKNOWN = 14 "unknown error",
    MPI_ERR_TRUNCATE = 15 "the message was truncated",
    MPI_ERR_OTHER = 16 "an error of no other class",
    MPI_ERR_INTERN = 17 "a fault in the library",
    MPI_ERR_PENDING = 18 "the request is still pending",
    MPI_ERR_IN_STATUS = 19 "the statuses hold the errors",
    MPI_ERR_ACCESS = 20 "access to the file was denied",
    MPI_ERR_AMODE = 21 "bad file mode",
    MPI_ERR_ASSERT = 22 "bad assertion",
    MPI_ERR_BAD_FILE = 23 "bad file name",
    MPI_ERR_BASE = 24 "bad base address",
    MPI_ERR_CONVERSION = 25 "a data conversion failed",
    MPI_ERR_DISP = 26 "bad displacement",
    MPI_ERR_DUP_DATAREP = 27 "the data representation exists already",
    MPI_ERR_FILE_EXISTS = 28 "the file exists already",
    MPI_ERR_FILE_IN_USE = 29 "the file is open elsewhere",
    MPI_ERR_FILE = 30 "bad file handle",
    MPI_ERR_INFO_KEY = 31 "bad info key",
    MPI_ERR_INFO_NOKEY = 32 "no such info key",
    MPI_ERR_INFO_VALUE = 33 "bad info value",
    MPI_ERR_INFO = 34 "bad info object",
    MPI_ERR_IO = 35 "input or output failed",
    MPI_ERR_KEYVAL = 36 "bad attribute key",
    MPI_ERR_LOCKTYPE = 37 "bad lock type",
    MPI_ERR_NAME = 38 "no such service name",
    MPI_ERR_NO_MEM = 39 "out of memory",
    MPI_ERR_NOT_SAME = 40 "the ranks' arguments disagree",
    MPI_ERR_NO_SPACE = 41 "out of disk space",
    MPI_ERR_NO_SUCH_FILE = 42 "no such file",
    MPI_ERR_PORT = 43 "bad port name",
    MPI_ERR_QUOTA = 44 "over the disk quota",
    MPI_ERR_READ_ONLY = 45 "the file is read-only",
    MPI_ERR_RMA_ATTACH = 46 "the memory cannot be attached",
    MPI_ERR_RMA_CONFLICT = 47 "accesses to a window conflict",
    MPI_ERR_RMA_RANGE = 48 "the access is outside the window",
    MPI_ERR_RMA_SHARED = 49 "the memory cannot be shared",
    MPI_ERR_RMA_SYNC = 50 "bad synchronisation of a window",
    MPI_ERR_SERVICE = 51 "bad service name",
    MPI_ERR_SIZE = 52 "bad size",
    MPI_ERR_SPAWN = 53 "processes could not be started",
    MPI_ERR_UNSUPPORTED_DATAREP = 54 "unsupported data representation",
    MPI_ERR_UNSUPPORTED_OPERATION = 55 "unsupported operation",
    MPI_ERR_WIN = 56 "bad window",
    MPI_ERR_RMA_FLAVOR = 57 "the window is of the wrong flavour",
    MPI_ERR_PROC_ABORTED = 58 "a peer has ended",
    MPI_ERR_VALUE_TOO_LARGE = 59 "the value does not fit",
    MPI_ERR_SESSION = 60 "bad session",
    MPI_ERR_ERRHANDLER = 61 "bad error handler",
    MPI_ERR_ABI = 62 "the ABI's settings conflict",
    MPIX_ERR_PROC_FAILED = 101 "a rank has failed",
    MPIX_ERR_PROC_FAILED_PENDING = 102 "a rank has failed, and the receive is still pending",
    MPIX_ERR_REVOKED = 103 "the communicator is revoked",
    MPI_T_ERR_CANNOT_INIT = 1001 "the tool interface cannot be initialised",
    MPI_T_ERR_NOT_ACCESSIBLE = 1002 "the functionality is not accessible",
    MPI_T_ERR_NOT_INITIALIZED = 1003 "the tool interface is not initialised",
    MPI_T_ERR_NOT_SUPPORTED = 1004 "the functionality is not supported",
    MPI_T_ERR_MEMORY = 1005 "out of memory",
    MPI_T_ERR_INVALID = 1006 "bad argument",
    MPI_T_ERR_INVALID_INDEX = 1007 "bad index",
    MPI_T_ERR_INVALID_ITEM = 1008 "bad item of an enumeration",
    MPI_T_ERR_INVALID_SESSION = 1009 "bad session of performance variables",
    MPI_T_ERR_INVALID_HANDLE = 1010 "bad handle",
    MPI_T_ERR_INVALID_NAME = 1011 "bad name",
    MPI_T_ERR_OUT_OF_HANDLES = 1012 "out of handles",
    MPI_T_ERR_OUT_OF_SESSIONS = 1013 "out of sessions",
    MPI_T_ERR_CVAR_SET_NOT_NOW = 1014 "the variable cannot be set now",
    MPI_T_ERR_CVAR_SET_NEVER = 1015 "the variable can no longer be set",
    MPI_T_ERR_PVAR_NO_WRITE = 1016 "the variable cannot be written",
    MPI_T_ERR_PVAR_NO_STARTSTOP = 1017 "the variable cannot be started or stopped",
    MPI_T_ERR_PVAR_NO_ATOMIC = 1018 "the variable cannot be read and reset at once",
    MPI_ERR_LASTCODE = 0x3FFF "the last of the standard's classes",
}
