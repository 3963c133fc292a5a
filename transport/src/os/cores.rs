//! The cores on which a thread may run. The kernel refuses the usual mask of 1,024 on a machine that
//! could have more.
#![allow(unsafe_code)]

use libc::c_ulong;

const BITS: usize = c_ulong::BITS as usize;
/// Four times what Linux can be built for.
type Mask = [c_ulong; (1 << 15) / BITS];

/// In rising order. None if the call is forbidden.
pub(crate) fn allowed_cores() -> Option<Vec<usize>> {
    let mut mask: Mask = [0; _];
    // SAFETY: it writes no more than that many bytes.
    let status = unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) };
    (status == 0).then(|| cores_in(&mask))
}

fn cores_in(mask: &Mask) -> Vec<usize> {
    (0..mask.len() * BITS).filter(|core| mask[core / BITS] >> (core % BITS) & 1 == 1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mask_has_room_for_any_machine_and_holds_this_core() {
        let mut mask: Mask = [0; _];
        (mask[0], mask[8192 / BITS]) = (0b101, 0b10);
        assert_eq!(cores_in(&mask), [0, 2, 8193]);
        assert!(allowed_cores().unwrap().contains(&rustix::thread::sched_getcpu()));
    }
}
