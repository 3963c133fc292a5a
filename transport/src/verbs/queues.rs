//! Creates a queue pair and its completion queue, as large as the device really allows.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::{io, iter, mem, ptr};

use super::library::Handle;
use super::memory::locked_memory_advice;
use super::{Device, Result, sys};

/// A send queue is not made shorter than this to fit.
const MIN_DEPTH: usize = 16;

/// What a queue pair takes. The caller must keep to these: not every device checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Writes posted and not yet covered by a polled completion.
    pub depth: usize,
    /// Pieces that one write gathers.
    pub max_sge: usize,
    /// Bytes of an inline write.
    pub max_inline: usize,
    /// Bytes of any write.
    pub max_message: usize,
}

pub(super) struct Queues {
    // Dropped before its completion queue.
    pub pair: Handle<sys::ibv_qp>,
    pub completions: Handle<sys::ibv_cq>,
    pub limits: Limits,
}

impl Queues {
    /// Lowers the device's limits to what it grants: it states none for inline data, and its
    /// stated number of pieces need not hold for reliable connections.
    pub fn probe(device: &Device) -> Result<Limits> {
        // SAFETY: the queues are dropped here, while the device is borrowed.
        let queues = unsafe { Self::first_granted(device, 0, device.limits.narrower()) }?;
        Ok(Limits { depth: device.limits.depth, ..queues.limits })
    }

    /// Queues of `depth` entries, or fewer if the device or locked memory cannot hold so many.
    ///
    /// # Safety
    /// The device outlives them.
    pub unsafe fn new(device: &Device, label: usize, depth: usize) -> Result<Self> {
        // SAFETY: passed on to the caller.
        unsafe { Self::first_granted(device, label, device.limits.shorter(depth)) }
    }

    /// # Safety
    /// As for [`new`](Self::new).
    unsafe fn first_granted(
        device: &Device,
        label: usize,
        wishes: impl Iterator<Item = Limits>,
    ) -> Result<Self> {
        let mut refusal = io::ErrorKind::InvalidInput.into();
        for limits in wishes {
            // SAFETY: passed on to the caller.
            match unsafe { Self::create(device, label, limits) } {
                Ok(queues) => return Ok(queues),
                Err(error) => refusal = error,
            }
        }
        let (name, advice) = (&device.port.device, locked_memory_advice(&refusal));
        Err(format!("cannot create a queue pair on {name}: {refusal}{advice}"))
    }

    /// # Safety
    /// As for [`new`](Self::new).
    unsafe fn create(device: &Device, label: usize, limits: Limits) -> io::Result<Self> {
        let (library, context) = (device.library(), device.adapter.context.as_ptr());
        let label = ptr::without_provenance_mut(label);
        // After a failure every write completes, signalled or not.
        let entries = limits.depth as c_int;
        // SAFETY: the context outlives the queue. The library only stores the label.
        let completions = unsafe {
            let queue = (library.ibv_create_cq)(context, entries, label, ptr::null_mut(), 0);
            Handle::new(queue, library.ibv_destroy_cq)?
        };

        // SAFETY: integers and pointers, for which zero means none.
        let mut wish: sys::ibv_qp_init_attr = unsafe { mem::zeroed() };
        wish.qp_context = label;
        wish.send_cq = completions.as_ptr();
        wish.recv_cq = completions.as_ptr();
        wish.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
        wish.cap = sys::ibv_qp_cap {
            max_send_wr: limits.depth as u32,
            max_send_sge: limits.max_sge as u32,
            max_inline_data: limits.max_inline as u32,
            // Never used, but no provider can object to one.
            max_recv_wr: 1,
            max_recv_sge: 1,
        };
        // SAFETY: the domain and the completion queue outlive the pair.
        let pair = unsafe {
            let pair = (library.ibv_create_qp)(device.domain.as_ptr(), &mut wish);
            Handle::new(pair, library.ibv_destroy_qp)?
        };
        Ok(Self { pair, completions, limits: limits.within(&wish.cap) })
    }
}

impl Limits {
    /// Against the manual, a provider may grant less than it was asked for and not fail: that of
    /// HiSilicon cuts the inline data.
    fn within(self, granted: &sys::ibv_qp_cap) -> Self {
        Self {
            depth: self.depth.min(granted.max_send_wr as usize),
            max_sge: self.max_sge.min(granted.max_send_sge as usize),
            max_inline: self.max_inline.min(granted.max_inline_data as usize),
            ..self
        }
    }

    /// The shortest queue, with ever less inline data and then with ever fewer pieces.
    fn narrower(self) -> impl Iterator<Item = Limits> {
        halvings(self.max_sge, 1).flat_map(move |max_sge| {
            halvings(self.max_inline, 0).map(move |max_inline| Limits {
                depth: self.depth.min(MIN_DEPTH),
                max_sge,
                max_inline,
                ..self
            })
        })
    }

    /// Ever shorter queues, from `depth` down.
    fn shorter(self, depth: usize) -> impl Iterator<Item = Limits> {
        halvings(depth.min(self.depth).max(1), MIN_DEPTH).map(move |depth| Limits { depth, ..self })
    }
}

fn halvings(from: usize, floor: usize) -> impl Iterator<Item = usize> {
    iter::successors(Some(from), move |&n| (n > floor).then(|| floor.max(n / 2)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATED: Limits =
        Limits { depth: 100, max_sge: 30, max_inline: 256, max_message: 1 << 30 };

    #[test]
    fn probing_fits_any_device() {
        for (real, found) in
            [((30, 900), (30, 256)), ((30, 96), (30, 64)), ((29, 256), (15, 256)), ((1, 0), (1, 0))]
        {
            let mut wishes = STATED.narrower().map(|l| (l.max_sge, l.max_inline));
            let granted = wishes.find(|wish| wish.0 <= real.0 && wish.1 <= real.1);
            assert_eq!(granted, Some(found));
        }
    }

    #[test]
    fn a_grant_lowers_the_limits_and_never_raises_them() {
        let granted = sys::ibv_qp_cap {
            max_send_wr: 128,
            max_send_sge: 32,
            max_inline_data: 32,
            max_recv_wr: 1,
            max_recv_sge: 1,
        };
        assert_eq!(STATED.within(&granted), Limits { max_inline: 32, ..STATED });
    }

    #[test]
    fn depth_is_halved_down_to_a_floor() {
        let depths = |depth| STATED.shorter(depth).map(|l| l.depth).collect::<Vec<_>>();
        assert_eq!(depths(4096), [100, 50, 25, 16]);
        assert_eq!(depths(4), [4]);
    }
}
