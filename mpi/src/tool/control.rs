//! Control variables: the settings, each as the text that its environment variable would hold.

use std::sync::{LazyLock, Mutex};

use ringbell_collectives::Algorithm;
use ringbell_transport::{self as transport, Builder, Setting};

use super::types::*;
use super::{Reply, bad_handle, give_count, give_index, give_text, initialised, nth};
use crate::abi::*;
use crate::datatype::{MPI_CHAR, Type};
use crate::error::{Error, Result, fail};

/// The room for a value and its terminator. A value may be a path.
const VALUE_ROOM: c_int = libc::PATH_MAX;

#[derive(Default)]
struct Values {
    written: Builder,
    /// Those with which this process joined its job. The environment may have changed since.
    in_force: Option<Builder>,
}

static VALUES: LazyLock<Mutex<Values>> = LazyLock::new(Mutex::default);

/// Calls `join` with the values that were written. If it succeeds, no more can be.
pub(crate) fn with_settings<T>(
    join: impl FnOnce(&Builder) -> transport::Result<T>,
) -> transport::Result<T> {
    let mut values = VALUES.lock().unwrap();
    let joined = join(&values.written)?;
    let pin = |all: Builder, it: &Setting| all.set(&it.variable(), values.written.value(it));
    values.in_force = Some(Setting::all().fold(Builder::new(), pin));
    Ok(joined)
}

fn setting_of(handle: Control) -> Result<&'static Setting> {
    initialised()?.controls.get(&handle.0).copied().ok_or_else(bad_handle)
}

fn write(setting: &Setting, value: &[u8]) -> Result {
    let mut values = VALUES.lock().unwrap();
    if values.in_force.is_some() {
        return fail!(
            MPI_T_ERR_CVAR_SET_NEVER,
            "the settings have been read; write them before MPI_Init and the first session"
        );
    }
    let Some(value) = str::from_utf8(value).ok().filter(|it| it.len() < VALUE_ROOM as usize) else {
        return fail!(MPI_T_ERR_INVALID, "pass UTF-8 text of under {VALUE_ROOM} bytes");
    };
    if let Some(name) = setting.check(value)?.algorithm {
        name.parse::<Algorithm>().map_err(|error| Error::new(MPI_T_ERR_INVALID, error))?;
    }
    values.written = values.written.clone().set(&setting.variable(), value);
    Ok(())
}

export!(
    fn MPI_T_cvar_get_num(num_cvar: Out<c_int>) -> Reply {
        give_count(Setting::all().count(), num_cvar)
    }

    fn MPI_T_cvar_get_index(name: Text, cvar_index: Out<c_int>) -> Reply {
        give_index(Setting::all().map(Setting::variable), name, cvar_index)
    }

    fn MPI_T_cvar_get_info(
        cvar_index: c_int,
        name: ArrayMut<c_char>,
        name_len: OptionalOut<c_int>,
        verbosity: OptionalOut<c_int>,
        datatype: OptionalOut<Handle<Type>>,
        enumtype: OptionalOut<Enum>,
        desc: ArrayMut<c_char>,
        desc_len: OptionalOut<c_int>,
        bind: OptionalOut<c_int>,
        scope: OptionalOut<c_int>,
    ) -> Reply {
        let setting = nth(Setting::all(), "control variable", cvar_index)?;
        verbosity.set(MPI_T_VERBOSITY_USER_BASIC);
        datatype.set(MPI_CHAR);
        enumtype.set(MPI_T_ENUM_NULL);
        bind.set(MPI_T_BIND_NO_OBJECT);
        scope.set(if setting.must_agree { MPI_T_SCOPE_ALL_EQ } else { MPI_T_SCOPE_LOCAL });
        give_text(&setting.variable(), name, name_len)?;
        Ok(give_text(setting.description, desc, desc_len)?)
    }

    fn MPI_T_cvar_handle_alloc(
        cvar_index: c_int,
        _obj_handle: BufferMut,
        handle: Out<Control>,
        count: Out<c_int>,
    ) -> Reply {
        let setting = nth(Setting::all(), "control variable", cvar_index)?;
        let mut tools = initialised()?;
        handle.set(Control(tools.new_handle()));
        tools.controls.insert(handle.get().0, setting);
        Ok(count.give(VALUE_ROOM)?)
    }

    fn MPI_T_cvar_handle_free(handle: Out<Control>) -> Reply {
        initialised()?.controls.remove(&handle.get().0).ok_or_else(bad_handle)?;
        Ok(handle.give(MPI_T_CVAR_HANDLE_NULL)?)
    }

    fn MPI_T_cvar_read(handle: Control, buf: BufferMut) -> Reply {
        let (setting, values) = (setting_of(handle)?, VALUES.lock().unwrap());
        let value = values.in_force.as_ref().unwrap_or(&values.written).value(setting);
        Ok(ArrayMut::at(buf).fill_text(value, VALUE_ROOM).map(drop)?)
    }

    fn MPI_T_cvar_write(handle: Control, buf: Buffer) -> Reply {
        Ok(write(setting_of(handle)?, Text::at(buf).bytes()?)?)
    }
);
