//! The `RINGBELL_` variables.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;
use tracing_subscriber::filter::Targets;

use super::catalogue::{Parsed, SETTINGS};
use crate::base::{Error, Result};

pub(super) const PREFIX: &str = "RINGBELL_";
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

impl Settings {
    pub(crate) fn parse(variables: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in variables {
            let Some(name) = name.strip_prefix(PREFIX).filter(|_| !value.trim().is_empty()) else {
                continue;
            };
            if SETTINGS.iter().any(|known| known.name == name) {
                settings.set(name, &value).map_err(|it| Error::Setting(format!("{PREFIX}{it}")))?;
            } else {
                refuse_near_miss(name)?;
            }
        }
        Ok(settings)
    }

    /// An empty value changes nothing. An error starts with `name`.
    pub(super) fn set(&mut self, name: &str, value: &str) -> Parsed<()> {
        let Some(setting) = SETTINGS.iter().find(|known| known.name == name) else {
            return Err(format!("{name} does not exist: did you mean {}?", nearest(name).1));
        };
        match value.trim() {
            "" => Ok(()),
            value => (setting.set)(self, value)
                .map_err(|it| format!("{name} is {value:?}, but must be {it}")),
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
    SETTINGS.iter().map(|known| edits(known.name)).min().expect("there are settings")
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
