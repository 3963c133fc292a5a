//! Which adapters are on the NUMA nodes of this process's cores.

use crate::os::allowed_cores;

/// Whether this thread may run on a core near the device. True if the system does not say.
pub(crate) fn is_near(device: &str) -> bool {
    let list =
        std::fs::read_to_string(format!("/sys/class/infiniband/{device}/device/local_cpulist"));
    list.ok().zip(allowed_cores()).is_none_or(|(list, cores)| lists_any(&list, &cores))
}

/// `list` is such as `0-15,32-47`.
fn lists_any(list: &str, cores: &[usize]) -> bool {
    let run = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?)
    };
    list.trim().split(',').filter_map(run).any(|run| cores.iter().any(|core| run.contains(core)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_runs_and_single_cores() {
        let listed = (0..40).filter(|&core| lists_any("0-2,7,32-33\n", &[core, 99]));
        assert_eq!(Vec::from_iter(listed), [0, 1, 2, 7, 32, 33]);
    }
}
