//! The results, and how they read as a table.

use std::fmt;

use serde::Serialize;

use super::cases::{Case, Suite};
use super::trial::Time;

#[derive(Serialize)]
pub(super) struct Report {
    #[serde(flatten)]
    pub(super) job: Job,
    pub(super) results: Vec<Timing>,
}

#[derive(Serialize)]
pub(super) struct Job {
    pub(super) version: &'static str,
    pub(super) ranks: usize,
    pub(super) machines: usize,
    pub(super) host: String,
    pub(super) peer: usize,
    pub(super) peer_host: String,
    pub(super) link: &'static str,
}

#[derive(Serialize)]
pub(super) struct Timing {
    pub(super) suite: Suite,
    pub(super) case: &'static str,
    bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_bytes: Option<usize>,
    microseconds: f64,
    spread: f64,
}

impl Timing {
    pub(super) fn new(case: &Case, &Time { seconds, spread }: &Time) -> Self {
        let &Case { suite, name, bytes, run_bytes, .. } = case;
        Self { suite, case: name, bytes, run_bytes, microseconds: seconds * 1e6, spread }
    }

    /// What its suite varies.
    pub(super) fn size(&self) -> usize {
        self.run_bytes.unwrap_or(self.bytes)
    }

    /// The figure and its spread, which is padded so that a column's figures line up.
    fn cell(&self) -> String {
        format!("{} {:>4}", rounded(self.figure()), format!("±{:.0}%", 100.0 * self.spread))
    }

    /// In its suite's unit.
    pub(super) fn figure(&self) -> f64 {
        match self.suite {
            Suite::Latency | Suite::Collectives => self.microseconds,
            Suite::Bandwidth | Suite::Layouts => self.bytes as f64 / self.microseconds,
            Suite::Rate => 1.0 / self.microseconds,
        }
    }
}

impl Suite {
    pub(super) fn name(self) -> &'static str {
        match self {
            Suite::Latency => "latency",
            Suite::Bandwidth => "bandwidth",
            Suite::Rate => "message rate",
            Suite::Layouts => "layouts",
            Suite::Collectives => "collectives",
        }
    }

    /// The names of [`Timing::size`] and of [`Timing::figure`].
    pub(super) fn axes(self) -> (&'static str, &'static str) {
        match self {
            Suite::Latency => ("message", "µs"),
            Suite::Bandwidth => ("message", "MB/s"),
            Suite::Rate => ("message", "millions/s"),
            Suite::Layouts => ("run", "MB/s"),
            Suite::Collectives => ("block", "µs"),
        }
    }
}

impl Report {
    pub(super) fn suites(&self) -> impl Iterator<Item = &[Timing]> {
        self.results.chunk_by(|a, b| a.suite == b.suite)
    }
}

/// The timings of a suite, case by case.
pub(super) fn series(suite: &[Timing]) -> impl Iterator<Item = &[Timing]> + Clone {
    suite.chunk_by(|a, b| a.case == b.case)
}

impl fmt::Display for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Job { version, ranks, machines, host, peer, peer_host, link } = self;
        let plural = if *machines == 1 { "" } else { "s" };
        writeln!(formatter, "ringbell {version}: {ranks} ranks on {machines} machine{plural}")?;
        write!(formatter, "the pair is rank 0 on {host} and rank {peer} on {peer_host}")?;
        write!(formatter, ", over {link}")
    }
}

/// A table for each suite, with a row for each size and a column for each case.
impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.job)?;
        for suite in self.suites() {
            let (name, (varied, unit)) = (suite[0].suite.name(), suite[0].suite.axes());
            write!(formatter, "\n\n{name} ({unit})\n{varied:>10}")?;
            series(suite).try_for_each(|case| write!(formatter, "{:>15}", case[0].case))?;

            let mut sizes: Vec<_> = suite.iter().map(Timing::size).collect();
            sizes.sort_unstable();
            sizes.dedup();
            for size in sizes {
                write!(formatter, "\n{:>10}", size_name(size))?;
                for case in series(suite) {
                    let timing = case.iter().find(|timing| timing.size() == size);
                    let cell = timing.map_or("-".into(), Timing::cell);
                    write!(formatter, "{cell:>15}")?;
                }
            }
        }
        Ok(())
    }
}

/// With three significant digits, or all of those before the point.
fn rounded(figure: f64) -> String {
    let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{figure:.decimals$}")
}

/// In the largest unit that is exact.
pub(super) fn size_name(bytes: usize) -> String {
    let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(3) };
    format!("{} {}", bytes >> (10 * power), ["B", "KiB", "MiB", "GiB"][power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_suite_is_shown_in_its_unit() {
        let timing = |suite, case, bytes, run_bytes, microseconds| Timing {
            suite,
            case,
            bytes,
            run_bytes,
            microseconds,
            spread: if suite == Suite::Latency { 0.124 } else { 0.03 },
        };
        let results = vec![
            timing(Suite::Latency, "ping-pong", 8, None, 0.4321),
            timing(Suite::Bandwidth, "stream", 2 << 20, None, 200.0),
            timing(Suite::Rate, "stream", 1000, None, 0.08),
            timing(Suite::Layouts, "one-end", 4096, Some(2048), 2.0),
            timing(Suite::Collectives, "barrier", 0, None, 1.5),
            timing(Suite::Collectives, "alltoall", 8, None, 123.4),
        ];
        let (host, peer_host, link) = ("a<b".into(), "c".into(), "tcp");
        let job = Job { version: "1.2.3", ranks: 4, machines: 2, host, peer: 2, peer_host, link };
        let report = Report { job, results };
        let table = "\
ringbell 1.2.3: 4 ranks on 2 machines
the pair is rank 0 on a<b and rank 2 on c, over tcp

latency (µs)
   message      ping-pong
       8 B     0.432 ±12%

bandwidth (MB/s)
   message         stream
     2 MiB     10486  ±3%

message rate (millions/s)
   message         stream
    1000 B      12.5  ±3%

layouts (MB/s)
       run        one-end
     2 KiB      2048  ±3%

collectives (µs)
     block        barrier       alltoall
       0 B      1.50  ±3%              -
       8 B              -       123  ±3%";
        assert_eq!(report.to_string(), table);
        assert!(crate::bench::plot::draw(&report).unwrap().contains("on a&lt;b and"));
    }
}
