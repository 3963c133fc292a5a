//! Performance variables: the transport's counters. A handle counts while it is started.

use std::collections::BTreeMap;

use ringbell_transport::Counters;

use super::types::*;
use super::{Reply, Tools, bad_handle, give_count, give_index, give_text, initialised, nth};
use crate::abi::*;
use crate::datatype::{MPI_UNSIGNED_LONG_LONG, Type};
use crate::error::{Error, Result, fail};
use crate::{job, op};

pub(super) struct Measurement {
    /// Its counter's place in [`Counters::NAMES`].
    index: usize,
    is_started: bool,
    value: u64,
    /// The counter when `value` was last brought up to date.
    seen: u64,
}

impl Measurement {
    fn update(&mut self, totals: &Totals) {
        // Another thread may have got here first, with later totals.
        let now = totals[self.index].max(self.seen);
        if self.is_started {
            self.value = self.value.wrapping_add(now - self.seen);
        }
        self.seen = now;
    }
}

type Totals = [u64; Counters::NAMES.len()];

/// The counters, summed over this process's jobs. This takes the endpoint's lock, so the caller must
/// not hold that of [`Tools`]: a reduction's function takes the two in the other order.
fn totals() -> Result<Totals> {
    if op::is_reducing() {
        return fail!(
            MPI_T_ERR_NOT_ACCESSIBLE,
            "a reduction's function cannot use a performance variable; use it before or after the \
             reduction"
        );
    }
    let jobs = std::iter::successors(job::joined(), |job| job.earlier);
    let values = jobs.map(|job| job.endpoint.counters().values());
    Ok(values.fold([0; _], |sums: Totals, job| std::array::from_fn(|at| sums[at] + job[at])))
}

/// The standard has one class for events, and another for sums of their sizes.
fn class_of(name: &str) -> c_int {
    if name.contains("bytes") { MPI_T_PVAR_CLASS_AGGREGATE } else { MPI_T_PVAR_CLASS_COUNTER }
}

impl Tools {
    fn session(&mut self, session: ToolSession) -> Result<&mut BTreeMap<usize, Measurement>> {
        let message = "the session was freed, or never made; call MPI_T_pvar_session_create";
        let found = self.sessions.get_mut(&session.0);
        found.ok_or_else(|| Error::new(MPI_T_ERR_INVALID_SESSION, message))
    }
}

/// Brings a handle's measurement up to date, and passes it to `access`.
fn with_one(
    session: ToolSession,
    handle: Counter,
    access: impl FnOnce(&mut Measurement) -> Result,
) -> Reply {
    let totals = totals()?;
    let mut tools = initialised()?;
    let measurement = tools.session(session)?.get_mut(&handle.0).ok_or_else(bad_handle)?;
    measurement.update(&totals);
    Ok(access(measurement)?)
}

/// As [`with_one`], but `handle` may stand for all of the session's.
fn with_each(session: ToolSession, handle: Counter, change: fn(&mut Measurement)) -> Reply {
    if handle.0 != MPI_T_PVAR_ALL_HANDLES.0 {
        return with_one(session, handle, |measurement| {
            change(measurement);
            Ok(())
        });
    }
    let totals = totals()?;
    for measurement in initialised()?.session(session)?.values_mut() {
        measurement.update(&totals);
        change(measurement);
    }
    Ok(())
}

fn read(measurement: &mut Measurement, buf: BufferMut) -> Result {
    ArrayMut::at(buf).fill(measurement.value.to_ne_bytes().into_iter())
}

export!(
    fn MPI_T_pvar_get_num(num_pvar: Out<c_int>) -> Reply {
        give_count(Counters::NAMES.len(), num_pvar)
    }

    fn MPI_T_pvar_get_index(name: Text, var_class: c_int, pvar_index: Out<c_int>) -> Reply {
        // No name has a zero byte, so those of other classes match nothing.
        let names = Counters::NAMES.map(|it| if class_of(it) == var_class { it } else { "\0" });
        give_index(names, name, pvar_index)
    }

    fn MPI_T_pvar_get_info(
        pvar_index: c_int,
        name: ArrayMut<c_char>,
        name_len: OptionalOut<c_int>,
        verbosity: OptionalOut<c_int>,
        var_class: OptionalOut<c_int>,
        datatype: OptionalOut<Handle<Type>>,
        enumtype: OptionalOut<Enum>,
        desc: ArrayMut<c_char>,
        desc_len: OptionalOut<c_int>,
        bind: OptionalOut<c_int>,
        readonly: OptionalOut<c_int>,
        continuous: OptionalOut<c_int>,
        atomic: OptionalOut<c_int>,
    ) -> Reply {
        let index = nth(0..Counters::NAMES.len(), "performance variable", pvar_index)?;
        verbosity.set(MPI_T_VERBOSITY_USER_BASIC);
        var_class.set(class_of(Counters::NAMES[index]));
        datatype.set(MPI_UNSIGNED_LONG_LONG);
        enumtype.set(MPI_T_ENUM_NULL);
        bind.set(MPI_T_BIND_NO_OBJECT);
        readonly.set(0);
        continuous.set(0);
        atomic.set(1);
        give_text(Counters::NAMES[index], name, name_len)?;
        Ok(give_text(Counters::MEANINGS[index], desc, desc_len)?)
    }

    fn MPI_T_pvar_session_create(session: Out<ToolSession>) -> Reply {
        let mut tools = initialised()?;
        session.set(ToolSession(tools.new_handle()));
        tools.sessions.insert(session.get().0, BTreeMap::new());
        Ok(())
    }

    fn MPI_T_pvar_session_free(session: Out<ToolSession>) -> Reply {
        let mut tools = initialised()?;
        tools.session(session.get())?;
        tools.sessions.remove(&session.get().0);
        Ok(session.give(MPI_T_PVAR_SESSION_NULL)?)
    }

    fn MPI_T_pvar_handle_alloc(
        session: ToolSession,
        pvar_index: c_int,
        _obj_handle: BufferMut,
        handle: Out<Counter>,
        count: Out<c_int>,
    ) -> Reply {
        let index = nth(0..Counters::NAMES.len(), "performance variable", pvar_index)?;
        let mut tools = initialised()?;
        let number = tools.new_handle();
        let measurement = Measurement { index, is_started: false, value: 0, seen: 0 };
        tools.session(session)?.insert(number, measurement);
        handle.set(Counter(number));
        Ok(count.give(1)?)
    }

    fn MPI_T_pvar_handle_free(session: ToolSession, handle: Out<Counter>) -> Reply {
        initialised()?.session(session)?.remove(&handle.get().0).ok_or_else(bad_handle)?;
        Ok(handle.give(MPI_T_PVAR_HANDLE_NULL)?)
    }

    fn MPI_T_pvar_start(session: ToolSession, handle: Counter) -> Reply {
        with_each(session, handle, |measurement| measurement.is_started = true)
    }

    fn MPI_T_pvar_stop(session: ToolSession, handle: Counter) -> Reply {
        with_each(session, handle, |measurement| measurement.is_started = false)
    }

    fn MPI_T_pvar_reset(session: ToolSession, handle: Counter) -> Reply {
        with_each(session, handle, |measurement| measurement.value = 0)
    }

    fn MPI_T_pvar_read(session: ToolSession, handle: Counter, buf: BufferMut) -> Reply {
        with_one(session, handle, |measurement| read(measurement, buf))
    }

    fn MPI_T_pvar_readreset(session: ToolSession, handle: Counter, buf: BufferMut) -> Reply {
        with_one(session, handle, |it| read(it, buf).map(|()| it.value = 0))
    }

    fn MPI_T_pvar_write(session: ToolSession, handle: Counter, buf: Buffer) -> Reply {
        with_one(session, handle, |measurement| {
            measurement.value = bytemuck::pod_read_unaligned(Array::at(buf).slice(8)?);
            Ok(())
        })
    }
);
