//! How C spells each of our types, and the header's definitions of those.

use crate::abi::*;
use crate::attribute::{CopyFunction, DeleteFunction};
use crate::errhandler::HandlerFunction;
use crate::op::UserFunction;
use crate::request::{CancelFunction, FreeFunction, QueryFunction};
use crate::status::{Status, StatusOut};

pub(crate) trait Declare {
    /// Wraps a declarator, such as `*name`, in this type.
    fn declare(declarator: &str) -> String;
}

macro_rules! declare {
    ($($(for<$parameter:ident: $bound:ident>)? ($type:ty) => |$name:ident| $text:expr;)*) => {$(
        impl$(<$parameter: $bound>)? Declare for $type {
            fn declare($name: &str) -> String {
                $text
            }
        }
    )*};
}

/// What the names of a handle type's functions start with.
fn prefix(handle: &str) -> String {
    handle.replace("Datatype", "Type")
}

declare! {
    (c_char) => |name| format!("char {name}");
    (c_int) => |name| format!("int {name}");
    (u64) => |name| format!("uint64_t {name}");
    (f64) => |name| format!("double {name}");
    (Aint) => |name| format!("MPI_Aint {name}");
    (LargeCount) => |name| format!("MPI_Count {name}");
    (Status) => |name| format!("MPI_Status {name}");
    (StatusOut) => |name| format!("MPI_Status *{name}");
    (c_void) => |name| format!("void {name}");
    (AddressOut) => |name| format!("void *{name}");
    (Variadic) => |_name| "...".into();
    (Option<UserFunction<c_int>>) => |name| format!("MPI_User_function *{name}");
    (Option<UserFunction<LargeCount>>) => |name| format!("MPI_User_function_c *{name}");
    (QueryFunction) => |name| format!("MPI_Grequest_query_function *{name}");
    (FreeFunction) => |name| format!("MPI_Grequest_free_function *{name}");
    (CancelFunction) => |name| format!("MPI_Grequest_cancel_function *{name}");
    for<T: Kind> (HandlerFunction<T>) => |name| format!("{}_errhandler_function *{name}", T::NAME);
    for<T: Kind> (CopyFunction<T>) => |name| format!("{}_copy_attr_function *{name}", prefix(T::NAME));
    for<T: Kind> (DeleteFunction<T>) => |name| format!("{}_delete_attr_function *{name}", prefix(T::NAME));
    for<T: Kind> (Handle<T>) => |name| format!("{} {name}", T::NAME);
    for<T: Declare> (*mut T) => |name| T::declare(&format!("*{name}"));
    for<T: Declare> (*const T) => |name| format!("const {}", <*mut T>::declare(name));
    for<T: Declare> (Out<T>) => |name| <*mut T>::declare(name);
    for<T: Declare> (OptionalOut<T>) => |name| <*mut T>::declare(name);
    for<T: Declare> (In<T>) => |name| <*const T>::declare(name);
    for<T: Declare> (ArrayMut<T>) => |name| T::declare(&format!("{name}[]"));
    for<T: Declare> (Array<T>) => |name| format!("const {}", ArrayMut::<T>::declare(name));
    ([c_int; 3]) => |name| format!("int {name}[3]");
}

const HANDLES: &str = "Comm Datatype Errhandler File Group Info Message Op Request Session Win";
const TOOL_HANDLES: &str =
    "enum cvar_handle pvar_handle pvar_session event_instance event_registration";

/// The definitions that C does not allow to be repeated.
pub(super) const STRUCTURES: &str = "\
typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int MPI_internal[5];
} MPI_Status;

typedef enum MPI_T_cb_safety {
    MPI_T_CB_REQUIRE_NONE = 0,
    MPI_T_CB_REQUIRE_MPI_RESTRICTED = 3,
    MPI_T_CB_REQUIRE_THREAD_SAFE = 15,
    MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE = 63
} MPI_T_cb_safety;

typedef enum MPI_T_source_order { MPI_T_SOURCE_ORDERED = 1, MPI_T_SOURCE_UNORDERED } MPI_T_source_order;
";

/// `text` once for each of `names`, which takes the place of `@`.
fn each(names: &str, text: &str) -> String {
    names.split(' ').map(|name| text.replace('@', name)).collect()
}

/// The typedefs, which C allows to be repeated if they agree.
pub(super) fn aliases() -> String {
    let handles = each(HANDLES, "typedef struct MPI_ABI_@ *MPI_@;\n");
    let tool_handles = each(TOOL_HANDLES, "typedef struct MPI_T_@_t *MPI_T_@;\n");
    let handlers = each(
        "Comm File Session Win",
        "typedef void MPI_@_errhandler_function(MPI_@ *object, int *code, ...);\n\
         typedef MPI_@_errhandler_function MPI_@_errhandler_fn;\n",
    );
    let attributes = each(
        "Comm Datatype Win",
        "typedef int MPI_@_copy_attr_function(MPI_@ object, int key, void *state, void *value, void *copy, int *flag);\n\
         typedef int MPI_@_delete_attr_function(MPI_@ object, int key, void *value, void *state);\n",
    )
    .replace("Datatype_", "Type_");
    format!(
        "\
typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset;
typedef int64_t MPI_Count;

{handles}{tool_handles}
{handlers}{attributes}\
typedef MPI_Comm_copy_attr_function MPI_Copy_function;
typedef MPI_Comm_delete_attr_function MPI_Delete_function;
typedef void MPI_User_function(void *in, void *inout, int *count, MPI_Datatype *datatype);
typedef void MPI_User_function_c(void *in, void *inout, MPI_Count *count, MPI_Datatype *datatype);
typedef int MPI_Grequest_query_function(void *state, MPI_Status *status);
typedef int MPI_Grequest_free_function(void *state);
typedef int MPI_Grequest_cancel_function(void *state, int complete);
typedef int MPI_Datarep_extent_function(MPI_Datatype datatype, MPI_Aint *extent, void *state);
typedef int MPI_Datarep_conversion_function(void *data, MPI_Datatype datatype, int count, void *file, MPI_Offset at, void *state);
typedef int MPI_Datarep_conversion_function_c(void *data, MPI_Datatype datatype, MPI_Count count, void *file, MPI_Offset at, void *state);
typedef void MPI_T_event_cb_function(MPI_T_event_instance event, MPI_T_event_registration registration, MPI_T_cb_safety safety, void *state);
typedef void MPI_T_event_free_cb_function(MPI_T_event_registration registration, MPI_T_cb_safety safety, void *state);
typedef void MPI_T_event_dropped_cb_function(MPI_Count count, MPI_T_event_registration registration, int source, MPI_T_cb_safety safety, void *state);
"
    )
}

/// Not part of the ABI. They need no symbol, so a program that uses them runs on other libraries too.
pub(super) fn fortran_names() -> String {
    let handles = each(
        &prefix(HANDLES),
        "#define MPI_@_c2f MPI_@_toint\n#define MPI_@_f2c MPI_@_fromint\n\
         #define PMPI_@_c2f PMPI_@_toint\n#define PMPI_@_f2c PMPI_@_fromint\n",
    );
    format!(
        "\
/* The older names of handle conversions, which the ABI leaves out. */
typedef int MPI_Fint;
{handles}\
#define MPI_F_STATUS_IGNORE ((MPI_Fint *)0)
#define MPI_F_STATUSES_IGNORE ((MPI_Fint *)0)

static __inline__ int MPI_Status_c2f(const MPI_Status *from, MPI_Fint *to) {{
    if (!from || !to) return MPI_ERR_ARG;
    __builtin_memcpy(to, from, sizeof *from);
    return MPI_SUCCESS;
}}

static __inline__ int MPI_Status_f2c(const MPI_Fint *from, MPI_Status *to) {{
    if (!from || !to) return MPI_ERR_ARG;
    __builtin_memcpy(to, from, sizeof *to);
    return MPI_SUCCESS;
}}
"
    )
}
