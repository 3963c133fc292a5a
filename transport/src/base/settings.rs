//! The `RINGBELL_` variables.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use tracing_subscriber::filter::Targets;

use super::log::parse_filter;
use crate::base::{Error, Result};

pub(super) const PREFIX: &str = "RINGBELL_";
const TRACE_FILE: &str = "ringbell-trace.json";
pub(crate) const RING_SIZES: RangeInclusive<usize> = 16 << 10..=64 << 20;

/// A rank number must leave room for the wildcard in 32 bits, and C counts in `int`.
pub(crate) const MOST_RANKS: usize = i32::MAX as usize;

/// The configuration of the RDMA device. Whatever is `None` is chosen automatically.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// `RINGBELL_DEVICE`.
    pub device: Option<String>,
    /// `RINGBELL_PORT`.
    pub port: Option<u8>,
    /// `RINGBELL_GID_INDEX`.
    pub gid_index: Option<u8>,
    /// `RINGBELL_PKEY_INDEX`.
    pub pkey_index: Option<u16>,
    /// `RINGBELL_TRAFFIC_CLASS`.
    pub traffic_class: u8,
    /// `RINGBELL_SERVICE_LEVEL`.
    pub service_level: u8,
    /// `RINGBELL_MAX_SGE`, which can only lower the device's limit.
    pub max_sge: Option<usize>,
    /// `RINGBELL_MAX_INLINE`, which can only lower the device's limit.
    pub max_inline: Option<usize>,
}

/// The configuration of start-up: the `RINGBELL_` variables of the same names.
#[derive(Clone, Default)]
pub(crate) struct LaunchConfig {
    pub(crate) rank: Option<usize>,
    pub(crate) size: Option<usize>,
    pub(crate) root: Option<String>,
    pub(crate) secret: Option<String>,
    pub(crate) start_timeout: Option<Duration>,
}

/// Leaves out the secret.
impl fmt::Debug for LaunchConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.rank, self.size, &self.root, self.start_timeout).fmt(formatter)
    }
}

/// `RINGBELL_LOG`, `RINGBELL_TRACE` and `RINGBELL_HANG_REPORT`.
#[derive(Clone, Debug)]
pub(crate) struct DiagnosticsConfig {
    pub(crate) log: Option<Targets>,
    pub(crate) trace: Option<PathBuf>,
    /// Zero for never.
    pub(crate) hang_report: Duration,
}

impl Default for DiagnosticsConfig {
    fn default() -> Self {
        Self { log: None, trace: None, hang_report: Duration::from_secs(600) }
    }
}

/// The values of the `RINGBELL_` variables. `None` leaves the choice to whoever uses it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// As typed, and unchecked.
    pub(crate) link: String,
    pub(crate) interface: Option<String>,
    /// How long a peer may be silent while it owes an answer.
    pub peer_timeout: Duration,
    pub(crate) device: Choice,
    pub(crate) launch: LaunchConfig,
    pub(crate) soft_nice: i32,
    pub(crate) progress_thread: bool,
    pub(crate) registration_cache: bool,
    pub(crate) diagnostics: DiagnosticsConfig,
    pub(crate) cores: Option<usize>,
    pub(crate) ring_size: Option<usize>,
    pub(crate) eager_limit: Option<usize>,
    pub(crate) gather_min: Option<usize>,
    pub(crate) unexpected_limit: usize,
    pub(crate) max_peers: usize,
    pub(crate) peer_buffer: usize,
    pub(crate) test_pauses: Option<u64>,
    /// Whether released layouts are kept.
    pub type_cache: bool,
    /// How many bytes of them.
    pub type_cache_bytes: Option<usize>,
    /// Whether to list the layouts still held at the end.
    pub type_report: bool,
    /// Whether strided groups are cached.
    pub group_cache: bool,
    /// Whether reductions give the same bits on every link and placement.
    pub reproducible: bool,
    /// Whether ranks compare the arguments of their collectives.
    pub check: bool,
    /// Whether the survivors of a dead rank run on.
    pub keep_going: bool,
    /// The algorithm of collectives, in lower case and unchecked.
    pub algorithm: Option<String>,
    /// Lets one machine pose as several, of this many ranks each.
    pub ranks_per_machine: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            link: String::new(),
            interface: None,
            peer_timeout: Duration::from_secs(30),
            device: Choice::default(),
            launch: LaunchConfig::default(),
            soft_nice: 0,
            progress_thread: false,
            registration_cache: true,
            diagnostics: DiagnosticsConfig::default(),
            cores: None,
            ring_size: None,
            eager_limit: None,
            gather_min: None,
            unexpected_limit: 32 << 20,
            max_peers: 1024,
            peer_buffer: 4 << 20,
            test_pauses: None,
            type_cache: true,
            type_cache_bytes: None,
            type_report: false,
            group_cache: true,
            reproducible: false,
            check: false,
            keep_going: false,
            algorithm: None,
            ranks_per_machine: None,
        }
    }
}

/// A parsed value, or a description of what was expected.
type Parsed<T> = std::result::Result<T, String>;
type Setter = fn(&mut Settings, &str) -> Parsed<()>;

const ANY: RangeInclusive<usize> = 0..=usize::MAX;
const POSITIVE: RangeInclusive<usize> = 1..=u32::MAX as usize;

#[rustfmt::skip]
pub(super) const VARIABLES: &[(&str, Setter)] = &[
    ("LINK", |s, v| { s.link = v.into(); Ok(()) }),
    ("INTERFACE", |s, v| { s.interface = Some(v.into()); Ok(()) }),
    ("PEER_TIMEOUT", |s, v| peer_timeout(v).map(|x| s.peer_timeout = x)),
    ("RANK", |s, v| number(v, 0..=MOST_RANKS).map(|x| s.launch.rank = Some(x))),
    ("SIZE", |s, v| number(v, 1..=MOST_RANKS).map(|x| s.launch.size = Some(x))),
    ("ROOT", |s, v| { s.launch.root = Some(v.into()); Ok(()) }),
    ("SECRET", |s, v| { s.launch.secret = Some(v.into()); Ok(()) }),
    ("START_TIMEOUT", |s, v| seconds(v).map(|x| s.launch.start_timeout = Some(x))),
    ("KEEP_GOING", |s, v| switch(v).map(|x| s.keep_going = x)),
    ("DEVICE", |s, v| { s.device.device = Some(v.into()); Ok(()) }),
    ("PORT", |s, v| number(v, 1..=255).map(|x| s.device.port = Some(x as u8))),
    ("GID_INDEX", |s, v| number(v, 0..=255).map(|x| s.device.gid_index = Some(x as u8))),
    ("PKEY_INDEX", |s, v| number(v, 0..=65535).map(|x| s.device.pkey_index = Some(x as u16))),
    ("TRAFFIC_CLASS", |s, v| number(v, 0..=255).map(|x| s.device.traffic_class = x as u8)),
    ("SERVICE_LEVEL", |s, v| number(v, 0..=15).map(|x| s.device.service_level = x as u8)),
    ("MAX_SGE", |s, v| number(v, POSITIVE).map(|x| s.device.max_sge = Some(x))),
    ("MAX_INLINE", |s, v| size(v, ANY).map(|x| s.device.max_inline = Some(x))),
    ("SOFT_NICE", |s, v| unless_off(v, |v| number(v, 0..=19)).map(|x| s.soft_nice = x.unwrap_or(0) as i32)),
    ("REGISTRATION_CACHE", |s, v| switch(v).map(|x| s.registration_cache = x)),
    ("PROGRESS_THREAD", |s, v| switch(v).map(|x| s.progress_thread = x)),
    ("CORES", |s, v| number(v, POSITIVE).map(|x| s.cores = Some(x))),
    ("RING_SIZE", |s, v| size(v, RING_SIZES).map(|x| s.ring_size = Some(x.next_power_of_two()))),
    ("EAGER_LIMIT", |s, v| size(v, ANY).map(|x| s.eager_limit = Some(x))),
    ("GATHER_MIN", |s, v| size(v, ANY).map(|x| s.gather_min = Some(x))),
    ("UNEXPECTED_LIMIT", |s, v| size(v, ANY).map(|x| s.unexpected_limit = x)),
    ("MAX_PEERS", |s, v| number(v, 1..=1 << 20).map(|x| s.max_peers = x)),
    ("PEER_BUFFER", |s, v| size(v, ANY).map(|x| s.peer_buffer = x)),
    ("HANG_REPORT", |s, v| hang_report(v).map(|x| s.diagnostics.hang_report = x)),
    ("LOG", |s, v| unless_off(v, |v| parse_filter(if_on(v, "info"))).map(|x| s.diagnostics.log = x)),
    ("TRACE", |s, v| unless_off(v, |v| Ok(if_on(v, TRACE_FILE).into())).map(|x| s.diagnostics.trace = x)),
    ("TYPE_CACHE", |s, v| switch(v).map(|x| s.type_cache = x)),
    ("TYPE_CACHE_SIZE", |s, v| size(v, ANY).map(|x| s.type_cache_bytes = Some(x))),
    ("TYPE_REPORT", |s, v| switch(v).map(|x| s.type_report = x)),
    ("GROUP_CACHE", |s, v| switch(v).map(|x| s.group_cache = x)),
    ("REPRODUCIBLE", |s, v| switch(v).map(|x| s.reproducible = x)),
    ("CHECK", |s, v| switch(v).map(|x| s.check = x)),
    ("ALGORITHM", |s, v| { s.algorithm = Some(v.to_lowercase()); Ok(()) }),
    ("RANKS_PER_MACHINE", |s, v| number(v, POSITIVE).map(|x| s.ranks_per_machine = Some(x))),
    ("TEST_PAUSES", |s, v| number(v, ANY).map(|x| s.test_pauses = Some(x as u64))),
];

impl Settings {
    pub(crate) fn parse(variables: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in variables {
            let Some(name) = name.strip_prefix(PREFIX).filter(|_| !value.trim().is_empty()) else {
                continue;
            };
            if VARIABLES.iter().any(|(known, _)| *known == name) {
                settings.set(name, &value).map_err(|it| Error::Setting(format!("{PREFIX}{it}")))?;
            } else {
                refuse_near_miss(name)?;
            }
        }
        Ok(settings)
    }

    /// An empty value changes nothing. An error starts with `name`.
    pub(super) fn set(&mut self, name: &str, value: &str) -> Parsed<()> {
        let Some((_, set)) = VARIABLES.iter().find(|(known, _)| *known == name) else {
            return Err(format!("{name} does not exist: did you mean {}?", nearest(name).1));
        };
        match value.trim() {
            "" => Ok(()),
            value => {
                set(self, value).map_err(|it| format!("{name} is {value:?}, but must be {it}"))
            }
        }
    }

    /// The settings on which all ranks of a job must agree, apart from the link.
    pub(crate) fn common(&self) -> String {
        let ranks = self.ranks_per_machine.map(|ranks| ranks.to_string()).unwrap_or_default();
        format!("{} RANKS_PER_MACHINE={ranks}", self.for_collectives())
    }

    /// Those that all ranks of a communicator must have alike, also if they are of several jobs.
    pub fn for_collectives(&self) -> String {
        let Self { reproducible, check, keep_going, algorithm, .. } = self;
        format!(
            "REPRODUCIBLE={reproducible} CHECK={check} KEEP_GOING={keep_going} ALGORITHM={}",
            // Collectives read the name without these.
            algorithm.as_deref().unwrap_or("tuned").replace([' ', '-', '_'], ""),
        )
    }
}

/// Fails for a name that looks like a misspelt setting. Other names are allowed: module systems set
/// `RINGBELL_HOME`, `RINGBELL_LIB` and more.
fn refuse_near_miss(name: &str) -> Result<()> {
    let (edits, nearest) = nearest(name);
    // Two edits turn a short name into another word, such as `ROOT` into `HOST`.
    if edits > if nearest.len() > 5 { 2 } else { 1 } {
        return Ok(());
    }
    Err(Error::Setting(format!(
        "{PREFIX}{name} is not a setting: did you mean {PREFIX}{nearest}? Else unset it"
    )))
}

/// The setting whose name is the fewest edits from `name`, after that number.
fn nearest(name: &str) -> (usize, &'static str) {
    let edits = |known| (strsim::damerau_levenshtein(known, &name.to_uppercase()), known);
    VARIABLES.iter().map(|(known, _)| edits(*known)).min().expect("there are settings")
}

/// Parses a setting that takes either a value or a switch that turns it off.
fn unless_off<T>(text: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    let is_off = switch(text) == Ok(false) || text.eq_ignore_ascii_case("none");
    (!is_off).then(|| parse(text)).transpose()
}

/// Returns `usual` if `text` is only a switch that turns the setting on.
fn if_on<'a>(text: &'a str, usual: &'a str) -> &'a str {
    if switch(text) == Ok(true) { usual } else { text }
}

/// TCP sends a keep-alive once a second at most, and two must fit in the timeout.
fn peer_timeout(text: &str) -> Parsed<Duration> {
    let timeout = seconds(text).ok().filter(|time| (5..=1_000_000).contains(&time.as_secs()));
    timeout.ok_or_else(|| "a number of seconds from 5 to 1000000".into())
}

fn hang_report(text: &str) -> Parsed<Duration> {
    match text.to_lowercase().trim_end_matches('s').trim() {
        "off" | "no" | "false" | "none" | "never" => Ok(Duration::ZERO),
        number => match number.parse() {
            Ok(seconds @ (0.0 | 0.01..=1e9)) => Ok(Duration::from_secs_f64(seconds)),
            _ => Err("a number of seconds from 0.01 up, or 0 for never".into()),
        },
    }
}

fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Ok(true),
        "0" | "off" | "no" | "false" => Ok(false),
        _ => Err("1 or 0 (or on, off, yes, no, true, false)".into()),
    }
}

fn number(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

fn seconds(text: &str) -> Parsed<Duration> {
    match text.trim_end_matches('s').trim_end().parse() {
        Ok(seconds @ 0.001..=1e7) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("a number of seconds from 0.001 to 10000000".into()),
    }
}

fn size(text: &str, range: RangeInclusive<usize>) -> Parsed<usize> {
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(bytes) if range.contains(&(bytes as usize)) => Ok(bytes as usize),
        Ok(_) => Err(format!("from {} to {} bytes", range.start(), range.end())),
        Err(_) => Err("a size such as 65536, 64k or 64KiB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, value: &str) -> Result<Settings> {
        Settings::parse([(name.to_owned(), value.to_owned())])
    }

    #[test]
    fn values_work_as_people_type_them() {
        for value in ["65536", "64k", "64K", "64KiB", "64kb", " 64 KiB\r", "0.0625M"] {
            let settings = parse("RINGBELL_EAGER_LIMIT", value).unwrap();
            assert_eq!(settings.eager_limit, Some(65536), "{value:?}");
        }
        assert_eq!(parse("RINGBELL_RING_SIZE", "100k").unwrap().ring_size, Some(128 << 10));
        assert!(parse("RINGBELL_CHECK", "On").unwrap().check);
    }

    #[test]
    fn ranks_agree_on_an_algorithm_however_they_spell_it() {
        let common = |name| parse("RINGBELL_ALGORITHM", name).unwrap().common();
        assert_eq!(common("Tuned"), Settings::default().common());
        for name in ["knomial", "K_nomial", "k nomial"] {
            assert_eq!(common(name), common("k-nomial"));
        }
        assert_ne!(common("k-nomial"), common("tuned"));
    }

    #[test]
    fn mistakes_are_named_with_their_remedy() {
        for (name, value, remedy) in [
            ("RINGBELL_LNIK", "shm", "did you mean RINGBELL_LINK?"),
            ("RINGBELL_link", "shm", "did you mean RINGBELL_LINK?"),
            ("RINGBELL_EAGERLIMT", "1k", "did you mean RINGBELL_EAGER_LIMIT?"),
            ("RINGBELL_PEER_TIMEOUT", "1", "from 5 to"),
            ("RINGBELL_EAGER_LIMIT", "-1", "such as 65536, 64k"),
            ("RINGBELL_RING_SIZE", "1k", "from 16384 to"),
            ("RINGBELL_SERVICE_LEVEL", "16", "from 0 to 15"),
            ("RINGBELL_CHECK", "2", "1 or 0"),
        ] {
            let error = parse(name, value).unwrap_err().to_string();
            assert!(error.contains(name) && error.contains(remedy), "{error}");
        }
    }
}
