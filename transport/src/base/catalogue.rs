//! The table of settings: what each is called, what it is for, and how its value is parsed.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::log::parse_filter;
use super::settings::{MOST_RANKS, PREFIX, RING_SIZES, Settings};

/// A parsed value, or a description of what was expected.
pub(super) type Parsed<T> = Result<T, String>;
type Setter = fn(&mut Settings, &str) -> Parsed<()>;

/// One `RINGBELL_` variable, as a tool lists it.
pub struct Setting {
    /// Without the prefix.
    pub(super) name: &'static str,
    /// The category in which a tool shows it.
    pub topic: &'static str,
    /// Its meaning, in one sentence.
    pub description: &'static str,
    /// Whether all ranks of a job must give it one value.
    pub must_agree: bool,
    pub(super) set: Setter,
}

impl Setting {
    /// Those that a tool may show, which the secret is not. Those of one topic are in a row.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        SETTINGS.iter().filter(|setting| setting.topic != HIDDEN)
    }

    /// The name of its environment variable.
    pub fn variable(&self) -> String {
        format!("{PREFIX}{}", self.name)
    }
}

type Text = &'static str;

const fn local(topic: Text, name: Text, description: Text, set: Setter) -> Setting {
    Setting { name, topic, description, must_agree: false, set }
}

const fn common(topic: Text, name: Text, description: Text, set: Setter) -> Setting {
    Setting { must_agree: true, ..local(topic, name, description, set) }
}

const START: Text = "Starting";
const LINK: Text = "Links";
const MESSAGES: Text = "Messages";
const CONNECTIONS: Text = "Connections";
const FAULTS: Text = "Diagnostics";
const LAYOUTS: Text = "Layouts";
const COLLECTIVES: Text = "Collectives";
const HIDDEN: Text = "";

const TRACE_FILE: Text = "ringbell-trace.json";
const ANY: RangeInclusive<usize> = 0..=usize::MAX;
const POSITIVE: RangeInclusive<usize> = 1..=u32::MAX as usize;

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    local(START, "START_TIMEOUT", "The seconds that a rank waits for the others to join, or to be accepted at a port.",
        |s, v| seconds(v).map(|x| s.launch.start_timeout = Some(x))),
    common(START, "KEEP_GOING", "Whether the job outlives a dead rank.",
        |s, v| switch(v).map(|x| s.keep_going = x)),
    local(START, "RANK", "This rank's number, in a job with no launcher.",
        |s, v| number(v, 0..=MOST_RANKS).map(|x| s.launch.rank = Some(x))),
    common(START, "SIZE", "The number of ranks, in a job with no launcher.",
        |s, v| number(v, 1..=MOST_RANKS).map(|x| s.launch.size = Some(x))),
    local(START, "ROOT", "The address at which the ranks of a job with no launcher meet.",
        |s, v| { s.launch.root = Some(v.into()); Ok(()) }),

    common(LINK, "LINK", "The link between ranks: shm, verbs, tcp, verbs+shm or tcp+shm.",
        |s, v| { s.link = v.into(); Ok(()) }),
    local(LINK, "INTERFACE", "The interfaces at which other machines may connect.",
        |s, v| { s.interface = Some(v.into()); Ok(()) }),
    local(LINK, "PEER_TIMEOUT", "The seconds of an outage that a job survives.",
        |s, v| peer_timeout(v).map(|x| s.peer_timeout = x)),
    local(LINK, "DEVICE", "The RDMA ports to use, in order.",
        |s, v| { s.device.device = Some(v.into()); Ok(()) }),
    local(LINK, "PORT", "The only port of each RDMA device that may be used.",
        |s, v| number(v, 1..=255).map(|x| s.device.port = Some(x as u8))),
    local(LINK, "GID_INDEX", "The entry of the port's GID table.",
        |s, v| number(v, 0..=255).map(|x| s.device.gid_index = Some(x as u8))),
    local(LINK, "PKEY_INDEX", "The entry of the port's table of partition keys.",
        |s, v| number(v, 0..=65535).map(|x| s.device.pkey_index = Some(x as u16))),
    local(LINK, "TRAFFIC_CLASS", "The traffic class of RDMA packets.",
        |s, v| number(v, 0..=255).map(|x| s.device.traffic_class = x as u8)),
    local(LINK, "SERVICE_LEVEL", "The service level of RDMA packets.",
        |s, v| number(v, 0..=15).map(|x| s.device.service_level = x as u8)),
    local(LINK, "SOFT_NICE", "How much a rank lowers its priority on soft-RoCE.",
        |s, v| unless_off(v, |v| number(v, 0..=19)).map(|x| s.soft_nice = x.unwrap_or(0) as i32)),
    local(LINK, "REGISTRATION_CACHE", "Whether memory stays registered between messages.",
        |s, v| switch(v).map(|x| s.registration_cache = x)),
    local(LINK, "MAX_SGE", "The most scatter-gather entries of one RDMA write.",
        |s, v| number(v, POSITIVE).map(|x| s.device.max_sge = Some(x))),
    local(LINK, "MAX_INLINE", "The most bytes of an inline RDMA write.",
        |s, v| size(v, ANY).map(|x| s.device.max_inline = Some(x))),

    local(MESSAGES, "RING_SIZE", "The bytes of each ring.",
        |s, v| size(v, RING_SIZES).map(|x| s.ring_size = Some(x.next_power_of_two()))),
    local(MESSAGES, "EAGER_LIMIT", "The bytes past which a message waits for its receive.",
        |s, v| size(v, ANY).map(|x| s.eager_limit = Some(x))),
    local(MESSAGES, "UNEXPECTED_LIMIT", "The bytes of unexpected messages that a rank buffers.",
        |s, v| size(v, ANY).map(|x| s.unexpected_limit = x)),
    local(MESSAGES, "GATHER_MIN", "The average bytes of a layout's pieces from which it is not packed.",
        |s, v| size(v, ANY).map(|x| s.gather_min = Some(x))),
    local(MESSAGES, "PROGRESS_THREAD", "Whether a thread makes progress while the rank computes.",
        |s, v| switch(v).map(|x| s.progress_thread = x)),
    local(MESSAGES, "CORES", "The number of ranks on a machine past which a waiting rank yields its core.",
        |s, v| number(v, POSITIVE).map(|x| s.cores = Some(x))),

    local(CONNECTIONS, "MAX_PEERS", "The most peers of a node, or of a rank in other jobs.",
        |s, v| number(v, 1..=1 << 20).map(|x| s.max_peers = x)),
    local(CONNECTIONS, "PEER_BUFFER", "The bytes of one peer's unexpected messages that a node buffers.",
        |s, v| size(v, ANY).map(|x| s.peer_buffer = x)),

    local(FAULTS, "HANG_REPORT", "The seconds of waiting after which a rank prints a hang report.",
        |s, v| hang_report(v).map(|x| s.diagnostics.hang_report = x)),
    local(FAULTS, "LOG", "What to log: a level, or a list of modules and levels.",
        |s, v| unless_off(v, |v| parse_filter(if_on(v, "info"))).map(|x| s.diagnostics.log = x)),
    local(FAULTS, "TRACE", "The file for a timeline of all ranks.",
        |s, v| unless_off(v, |v| Ok(if_on(v, TRACE_FILE).into())).map(|x| s.diagnostics.trace = x)),

    local(LAYOUTS, "TYPE_CACHE", "Whether equal layouts are shared, and released ones kept.",
        |s, v| switch(v).map(|x| s.type_cache = x)),
    local(LAYOUTS, "TYPE_CACHE_SIZE", "The bytes of released layouts that are kept.",
        |s, v| size(v, ANY).map(|x| s.type_cache_bytes = Some(x))),
    local(LAYOUTS, "TYPE_REPORT", "Whether a rank lists the layouts that it still holds when it finishes.",
        |s, v| switch(v).map(|x| s.type_report = x)),

    local(COLLECTIVES, "GROUP_CACHE", "Whether strided groups and their communicators are cached.",
        |s, v| switch(v).map(|x| s.group_cache = x)),
    common(COLLECTIVES, "ALGORITHM", "The algorithm of collectives.",
        |s, v| { s.algorithm = Some(v.to_lowercase()); Ok(()) }),
    common(COLLECTIVES, "REPRODUCIBLE", "Whether a reduction's bits depend only on its inputs and the number of ranks.",
        |s, v| switch(v).map(|x| s.reproducible = x)),
    common(COLLECTIVES, "CHECK", "Whether ranks compare the arguments of each collective.",
        |s, v| switch(v).map(|x| s.check = x)),
    common(COLLECTIVES, "RANKS_PER_MACHINE", "The number of ranks that act as one machine.",
        |s, v| number(v, POSITIVE).map(|x| s.ranks_per_machine = Some(x))),

    common(HIDDEN, "SECRET", "What all peers must know.",
        |s, v| { s.launch.secret = Some(v.into()); Ok(()) }),
    local(HIDDEN, "TEST_PAUSES", "The seed of the pauses with which tests look for races.",
        |s, v| number(v, ANY).map(|x| s.test_pauses = Some(x as u64))),
];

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

    #[test]
    fn the_manual_names_each_setting() {
        let manual = include_str!("../../docs/settings.md");
        let mut missing = Setting::all().map(Setting::variable).filter(|it| !manual.contains(it));
        assert_eq!(missing.next(), None);
    }

    #[test]
    fn the_settings_of_a_topic_are_in_a_row() {
        let mut topics = Vec::from_iter(Setting::all().map(|setting| setting.topic));
        topics.dedup();
        assert_eq!(topics.len(), std::collections::BTreeSet::from_iter(&topics).len());
    }
}
