//! Which processors each rank runs on.

use std::collections::BTreeMap;
use std::{fs, thread};

use rustix::thread::{CpuSet, sched_getaffinity};

/// How many processors the job may keep busy, given our affinity and CPU quota.
pub(super) fn usable_processors() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// A set of processors for each rank, or `None` when the ranks do not fit.
pub(super) fn plan(ranks: usize) -> Option<Vec<CpuSet>> {
    if ranks > usable_processors() {
        return None;
    }
    let shares = share(&allowed_cores()?, ranks)?;
    Some(shares.iter().map(|share| set_of(share)).collect())
}

fn set_of(processors: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    processors.iter().for_each(|&processor| set.set(processor));
    set
}

/// The processors that we may use, grouped by physical core.
fn allowed_cores() -> Option<Vec<Vec<usize>>> {
    let allowed = sched_getaffinity(None).ok()?;
    let mut cores = BTreeMap::<usize, Vec<usize>>::new();
    for processor in (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)) {
        let core = first_sibling(processor).unwrap_or(processor);
        cores.entry(core).or_default().push(processor);
    }
    Some(cores.into_values().collect())
}

fn first_sibling(processor: usize) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list");
    let list = fs::read_to_string(path).ok()?;
    list.split([',', '-', '\n']).next()?.parse().ok()
}

/// Gives each rank a whole core while there are enough. Otherwise each gets one hardware thread,
/// and no core takes a second rank before all have one.
fn share(cores: &[Vec<usize>], ranks: usize) -> Option<Vec<Vec<usize>>> {
    if let Some(whole) = cores.get(..ranks) {
        return Some(whole.to_vec());
    }
    let depth = cores.iter().map(Vec::len).max()?;
    let threads: Vec<_> = (0..depth)
        .flat_map(|level| cores.iter().filter_map(move |core| core.get(level)))
        .map(|&processor| vec![processor])
        .take(ranks)
        .collect();
    (threads.len() == ranks).then_some(threads)
}

#[cfg(test)]
mod tests {
    use super::share;

    #[test]
    fn distinct_cores_come_before_hardware_threads() {
        let cores = [vec![0, 1], vec![2, 3], vec![5]];
        assert_eq!(share(&cores, 2).unwrap(), [[0, 1], [2, 3]]);
        assert_eq!(share(&cores, 3).unwrap(), cores);
        assert_eq!(share(&cores, 4).unwrap(), [[0], [2], [5], [1]]);
        assert_eq!(share(&cores, 5).unwrap(), [[0], [2], [5], [1], [3]]);
        assert_eq!(share(&cores, 6), None);
    }
}
