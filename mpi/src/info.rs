//! Info objects: keys and their values, in the order in which they were first set.

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::abi::*;
use crate::error::{Result, fail};
use crate::job;

constants! { Handle<Info> as Handle::from_bits:
    MPI_INFO_NULL = 0x130,
    MPI_INFO_ENV = 0x131,
}

/// The hint that every communicator and window reports.
pub(crate) const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Default)]
pub(crate) struct Info(Mutex<Pairs>);

impl Kind for Info {
    const NAME: &str = "MPI_Info";
    const CLASS: c_int = MPI_ERR_INFO;
    const NULL: Handle<Self> = MPI_INFO_NULL;

    fn check(handle: Handle<Self>) -> Result {
        if handle == MPI_INFO_NULL { Ok(()) } else { handle.get().map(drop) }
    }
}

static INFOS: Table<Info> = Table::new();

impl Object for Info {
    const TABLE: &Table<Self> = &INFOS;

    fn predefined(handle: Handle<Self>) -> Result<&'static Self> {
        static ENVIRONMENT: LazyLock<Info> = LazyLock::new(|| {
            let info = Info::of_process();
            let size = job::running().ok().map(|job| job.endpoint.size().to_string());
            info.pairs().extend(size.map(|size| ("maxprocs".into(), size.into())));
            info
        });
        if handle == MPI_INFO_ENV { Ok(&ENVIRONMENT) } else { Err(handle.invalid()) }
    }
}

impl Info {
    pub(crate) fn make(
        pairs: impl IntoIterator<Item = (impl Into<Vec<u8>>, impl Into<Vec<u8>>)>,
    ) -> Handle<Self> {
        let pairs = pairs.into_iter().map(|(key, value)| (key.into(), value.into()));
        Handle::new(Self(Mutex::new(pairs.collect())))
    }

    /// How this process was started. It is the same before, during and after the job.
    fn of_process() -> Self {
        let mut words = env::args_os().map(OsStringExt::into_vec);
        let known = [
            ("command", words.next()),
            ("argv", Some(Vec::from_iter(words).join(&b' '))),
            ("host", Some(ringbell_transport::host_name().into())),
            ("arch", Some(env::consts::ARCH.into())),
            ("wdir", env::current_dir().ok().map(|path| path.into_os_string().into_vec())),
        ];
        let fits = |value: &Vec<u8>| (1..MPI_MAX_INFO_VAL as usize).contains(&value.len());
        let pairs =
            known.into_iter().filter_map(|(key, value)| Some((key.into(), value.filter(fits)?)));
        Self(Mutex::new(pairs.collect()))
    }

    fn pairs(&self) -> MutexGuard<'_, Pairs> {
        self.0.lock().unwrap()
    }

    fn value(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.pairs().iter().find(|(known, _)| known == key).map(|(_, value)| value.clone())
    }
}

impl Handle<Info> {
    /// A value without the spaces around it. `MPI_INFO_NULL` has none.
    pub(crate) fn hint(self, key: &str) -> Option<String> {
        let value = self.get().ok()?.value(key.as_bytes())?;
        Some(String::from_utf8_lossy(&value).trim().into())
    }

    /// The value of `key`. `flag` says whether there is one.
    fn look_up(self, key: Text, flag: Out<c_int>) -> Result<Option<Vec<u8>>> {
        let value = self.get()?.value(checked_key(&key)?);
        flag.set(value.is_some().into());
        Ok(value)
    }
}

fn checked_key(key: &Text) -> Result<&[u8]> {
    match key.bytes() {
        Ok(key) if (1..MPI_MAX_INFO_KEY as usize).contains(&key.len()) => Ok(key),
        _ => fail!(MPI_ERR_INFO_KEY, "pass a key of 1 to {} bytes", MPI_MAX_INFO_KEY - 1),
    }
}

export!(
    fn MPI_Info_create(info: Out<Handle<Info>>) -> Result {
        info.give(Handle::new(Info::default()))
    }

    fn MPI_Info_create_env(
        _argc: c_int,
        _argv: *mut *mut c_char,
        info: Out<Handle<Info>>,
    ) -> Result {
        info.give(Handle::new(Info::of_process()))
    }

    fn MPI_Info_dup(info: Handle<Info>, newinfo: Out<Handle<Info>>) -> Result {
        let pairs = info.get()?.pairs().clone();
        newinfo.give(Info::make(pairs))
    }

    fn MPI_Info_free(info: Out<Handle<Info>>) -> Result {
        info.free()
    }

    fn MPI_Info_get_nkeys(info: Handle<Info>, nkeys: Out<c_int>) -> Result {
        nkeys.give(narrow(info.get()?.pairs().len()))
    }

    fn MPI_Info_get_nthkey(info: Handle<Info>, n: c_int, key: ArrayMut<c_char>) -> Result {
        match info.get()?.pairs().get(n as usize) {
            Some((found, _)) => key.fill_text(found, MPI_MAX_INFO_KEY).map(drop),
            None => fail!(MPI_ERR_ARG, "there is no key {n}; MPI_Info_get_nkeys counts them"),
        }
    }
);

export! {
    taking(info: Handle<Info>, key: Text)
    fn MPI_Info_set(value: Text) {
        let (info, key) = (info.get()?, checked_key(&key)?);
        let Some(value) = value.bytes().ok().filter(|it| it.len() <= MPI_MAX_INFO_VAL as usize)
        else {
            return fail!(MPI_ERR_INFO_VALUE, "pass a value of at most {MPI_MAX_INFO_VAL} bytes");
        };
        let mut pairs = info.pairs();
        match pairs.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value.into(),
            None => pairs.push((key.into(), value.into())),
        }
        Ok(())
    }

    fn MPI_Info_delete() {
        let (info, key) = (info.get()?, checked_key(&key)?);
        let mut pairs = info.pairs();
        let Some(index) = pairs.iter().position(|(known, _)| known == key) else {
            let key = String::from_utf8_lossy(key);
            return fail!(MPI_ERR_INFO_NOKEY, "there is no key {key:?}; delete only what was set");
        };
        pairs.remove(index);
        Ok(())
    }

    fn MPI_Info_get_string(buflen: Out<c_int>, value: ArrayMut<c_char>, flag: Out<c_int>) {
        buflen.get().unsigned(MPI_ERR_ARG, "buffer's length")?;
        let Some(found) = info.look_up(key, flag)? else { return Ok(()) };
        value.offer_text(found, buflen.cell())
    }

    fn MPI_Info_get(valuelen: c_int, value: ArrayMut<c_char>, flag: Out<c_int>) {
        valuelen.unsigned(MPI_ERR_ARG, "value's length")?;
        let Some(found) = info.look_up(key, flag)? else { return Ok(()) };
        value.fill_text(found, valuelen.saturating_add(1)).map(drop)
    }

    fn MPI_Info_get_valuelen(valuelen: Out<c_int>, flag: Out<c_int>) {
        if let Some(found) = info.look_up(key, flag)? {
            valuelen.set(narrow(found.len()));
        }
        Ok(())
    }
}

conversion_functions!(Info, "MPI_Info");
