//! Which processors each rank runs on.
//!
//! No plan has more ranks on a set of processors than the set holds. So a bound rank always has a
//! processor to itself, and may poll on it.

use std::collections::BTreeMap;
use std::{fs, thread};

use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Failure, Options};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum BindTo {
    /// An equal share of the cores
    Share,
    /// One core
    Core,
    /// One hardware thread
    Hwthread,
    /// The NUMA nodes that hold the rank's share of the cores
    Numa,
    /// The sockets that hold the rank's share of the cores
    #[value(alias = "package")]
    Socket,
    /// No binding, for jobs that share a machine
    None,
}

/// A physical core.
struct Core {
    socket: usize,
    node: usize,
    /// Those of its processors that we may use.
    threads: Vec<usize>,
}

/// How many processors the job may keep busy, given our affinity and CPU quota.
pub(super) fn usable_processors() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The same in physical cores.
pub(super) fn usable_cores() -> usize {
    allowed_cores().map_or(usize::MAX, |cores| cores.len()).min(usable_processors())
}

/// A set of processors for each rank, or `None` if the ranks stay unbound.
pub(super) fn plan(options: &Options) -> Result<Option<Vec<CpuSet>>, Failure> {
    let (ranks, usable) = (options.ranks, usable_processors());
    if let Some(each) = options.cores_per_rank.filter(|each| ranks * each > usable) {
        return Err(Failure::usage(format!(
            "{ranks} ranks with {each} cores each need {} processors, but this job may use \
             {usable}; lower -n or --cores-per-rank",
            ranks * each
        )));
    }
    let shares = allowed_cores()
        .filter(|_| ranks <= usable)
        .and_then(|cores| assign(&cores, ranks, options.bind_to, options.cores_per_rank));
    if options.report_bindings {
        for rank in 0..ranks {
            crate::say(&match &shares {
                Some(shares) => {
                    format!("ringbell: rank {rank} is bound to processors {}", list(&shares[rank]))
                }
                None => format!("ringbell: rank {rank} is not bound"),
            });
        }
    }
    Ok(shares.map(|shares| shares.iter().map(|share| set_of(share)).collect()))
}

fn set_of(processors: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    processors.iter().for_each(|&processor| set.set(processor));
    set
}

/// In the form that `taskset -c` takes.
fn list(processors: &[usize]) -> String {
    let mut sorted = processors.to_vec();
    sorted.sort_unstable();
    let runs = sorted.chunk_by(|processor, next| processor + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// By socket and NUMA node, since some machines number their processors across those in turn.
fn allowed_cores() -> Option<Vec<Core>> {
    let allowed = sched_getaffinity(None).ok()?;
    let mut cores = BTreeMap::<_, Vec<usize>>::new();
    for processor in (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)) {
        let folder = format!("/sys/devices/system/cpu/cpu{processor}");
        let first_in = |file| {
            let list = fs::read_to_string(format!("{folder}/topology/{file}")).ok()?;
            list.split([',', '-', '\n']).next()?.parse().ok()
        };
        let node = fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .find_map(|entry| entry.ok()?.file_name().to_str()?.strip_prefix("node")?.parse().ok());
        let socket = first_in("physical_package_id").unwrap_or(0);
        let core = first_in("thread_siblings_list").unwrap_or(processor);
        cores.entry((socket, node.unwrap_or(0), core)).or_default().push(processor);
    }
    Some(
        cores
            .into_iter()
            .map(|((socket, node, _), threads)| Core { socket, node, threads })
            .collect(),
    )
}

/// Gives the ranks whole cores while there are enough, and otherwise hardware threads.
fn assign(
    cores: &[Core],
    ranks: usize,
    bind_to: BindTo,
    cores_per_rank: Option<usize>,
) -> Option<Vec<Vec<usize>>> {
    let each = cores_per_rank.or((bind_to == BindTo::Core).then_some(1));
    let needed = ranks * each.unwrap_or(1);
    let shares: Vec<Vec<usize>> = if needed > cores.len() || bind_to == BindTo::Hwthread {
        spread_threads(cores, needed)?.chunks(needed / ranks).map(Vec::from).collect()
    } else {
        let start = |rank| each.map_or(rank * cores.len() / ranks, |each| rank * each);
        (0..ranks).map(|rank| threads_of(&cores[start(rank)..start(rank + 1)])).collect()
    };
    let domain: fn(&Core) -> usize = match bind_to {
        BindTo::None => return None,
        BindTo::Numa => |core| core.node,
        BindTo::Socket => |core| core.socket,
        BindTo::Share | BindTo::Core | BindTo::Hwthread => return Some(shares),
    };
    let widen = |share: Vec<usize>| {
        let own = cores.iter().filter(|core| core.threads.iter().any(|it| share.contains(it)));
        let domains: Vec<_> = own.map(domain).collect();
        threads_of(cores.iter().filter(|core| domains.contains(&domain(core))))
    };
    Some(shares.into_iter().map(widen).collect())
}

fn threads_of<'a>(cores: impl IntoIterator<Item = &'a Core>) -> Vec<usize> {
    cores.into_iter().flat_map(|core| &core.threads).copied().collect()
}

/// `count` hardware threads, core by core. No core gives a second before all have given one.
fn spread_threads(cores: &[Core], count: usize) -> Option<Vec<usize>> {
    let mut places: Vec<_> = (cores.iter().enumerate())
        .flat_map(|(index, core)| (0..core.threads.len()).map(move |level| (level, index)))
        .collect();
    places.sort_unstable();
    let chosen = places.get_mut(..count)?;
    chosen.sort_by_key(|&(_, index)| index);
    Some(chosen.iter().map(|&(level, index)| cores[index].threads[level]).collect())
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    /// Two sockets of two NUMA nodes of two cores. Core N has the threads N and N + 8.
    fn machine() -> Vec<Core> {
        let core = |n| Core { socket: n / 4, node: n / 2, threads: vec![n, n + 8] };
        (0..8).map(core).collect()
    }

    #[test]
    fn ranks_get_what_was_asked_for() {
        for (ranks, bind_to, each, expected) in [
            (1, BindTo::Share, None, "0-15"),
            (2, BindTo::Share, None, "0-3,8-11 4-7,12-15"),
            (3, BindTo::Share, None, "0-1,8-9 2-4,10-12 5-7,13-15"),
            (10, BindTo::Share, None, "0 8 1 9 2 3 4 5 6 7"),
            (2, BindTo::Share, Some(3), "0-2,8-10 3-5,11-13"),
            (2, BindTo::Share, Some(8), "0-3,8-11 4-7,12-15"),
            (2, BindTo::Core, None, "0,8 1,9"),
            (2, BindTo::Hwthread, None, "0 1"),
            (2, BindTo::Hwthread, Some(2), "0-1 2-3"),
            (3, BindTo::Numa, Some(1), "0-1,8-9 0-1,8-9 2-3,10-11"),
            (4, BindTo::Socket, None, "0-3,8-11 0-3,8-11 4-7,12-15 4-7,12-15"),
            (17, BindTo::Share, None, ""),
            (2, BindTo::None, None, ""),
        ] {
            let shares = assign(&machine(), ranks, bind_to, each).unwrap_or_default();
            assert_eq!(Vec::from_iter(shares.iter().map(|it| list(it))).join(" "), expected);
        }
    }

    #[test]
    fn every_rank_has_a_processor_to_itself() {
        for &bind_to in BindTo::value_variants() {
            for (ranks, each) in (1..=16).flat_map(|it| [None, Some(1), Some(3)].map(|n| (it, n))) {
                let shares = assign(&machine(), ranks, bind_to, each).unwrap_or_default();
                // The shares ascend, so taking the first free processor finds a matching.
                let mut taken = [false; 16];
                for share in shares {
                    taken[share.into_iter().find(|&it| !taken[it]).expect("one is free")] = true;
                }
            }
        }
    }
}
