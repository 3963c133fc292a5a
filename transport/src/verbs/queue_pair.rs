//! An RC queue pair. It posts RDMA writes, reads and atomics.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem, ptr};

use super::completions::{RECEIVE, Reservation};
use super::library::{Handle, succeeded};
use super::region::locked_memory_advice;
use super::sys::{
    self, ibv_access_flags, ibv_qp_attr_mask as Mask, ibv_qp_state, ibv_send_flags,
    ibv_wr_opcode::*,
};
use super::{Address, Atomic, Device, Limits, Opcode, QueueStatus, Result, Sge, WorkRequest};
use crate::base::lock;

/// How many receives a queue pair can hold.
pub const RECEIVES: usize = 4;
/// A write with immediate that finds no receive is retried for ever, until the peer posts one.
const RNR_RETRIES: u8 = 7;
/// The retry count. It is not 7, the most, since soft-RoCE would then retry for ever.
const RETRIES: u8 = 6;
/// On RoCE, the move to RTR gives the peer's Ethernet address a second to resolve, which one lost
/// packet uses up. All attempts together must end before the peer's handshake times out.
const RESOLVE_ATTEMPTS: usize = 4;
const HOP_LIMIT: u8 = 64;
const PSN_MASK: u32 = (1 << 24) - 1;

/// One end of a connection. Once it is dropped, the device touches no memory on its behalf.
pub struct QueuePair {
    // These two are dropped in this order.
    pair: Handle<sys::ibv_qp>,
    reservation: Reservation,
    limits: Limits,
    address: Address,
    /// The list for `ibv_post_send`. It is kept, so that posting does not allocate.
    chain: Vec<sys::ibv_send_wr>,
}

// SAFETY: the pointers in `chain` are rewritten by each post, and followed only during it.
unsafe impl Send for QueuePair {}

impl Device {
    /// Creates an unconnected queue pair with the `wanted` limits, or with lower ones if the device or
    /// locked memory allows no more. `completions` is how many work requests all pairs of the device
    /// are expected to hold in the end.
    pub fn queue_pair(self: &Arc<Self>, wanted: Limits, completions: usize) -> Result<QueuePair> {
        if let Some(cause) = self.health.failure.get() {
            return Err(cause.clone());
        }
        QueuePair::first_granted(self, self.limits.min(wanted).shorter(), completions)
    }
}

impl QueuePair {
    /// Creates a queue pair with the first of `candidates` that the device and locked memory allow.
    pub(super) fn first_granted(
        device: &Arc<Device>,
        candidates: impl Iterator<Item = Limits>,
        completions: usize,
    ) -> Result<Self> {
        // A random first PSN keeps stray packets of an earlier connection from being accepted.
        let psn = getrandom::u32().map_err(|error| format!("no random numbers: {error}"))?;
        let mut refusal = io::ErrorKind::InvalidInput.into();
        for limits in candidates {
            match Self::create(device, psn & PSN_MASK, limits, completions) {
                Ok(pair) => return Ok(pair),
                Err(error) => refusal = error,
            }
        }
        let (name, advice) = (&device.port.device, locked_memory_advice(&refusal));
        Err(format!("cannot create a queue pair on {name}: {refusal}{advice}"))
    }

    fn create(
        device: &Arc<Device>,
        psn: u32,
        limits: Limits,
        completions: usize,
    ) -> io::Result<Self> {
        // After a failure every work request completes, signalled or not.
        let reservation = Reservation::new(device, limits.depth + RECEIVES, completions)?;
        let library = device.adapter.library;
        // SAFETY: integers and pointers, for which zero means none.
        let mut init: sys::ibv_qp_init_attr = unsafe { mem::zeroed() };
        init.qp_context = ptr::without_provenance_mut(reservation.id as usize);
        init.send_cq = reservation.queue();
        init.recv_cq = init.send_cq;
        init.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
        init.cap = sys::ibv_qp_cap {
            max_send_wr: limits.depth as u32,
            max_send_sge: limits.max_sge as u32,
            max_inline_data: limits.max_inline as u32,
            max_recv_wr: RECEIVES as u32,
            // A receive has no SGE, but a provider might refuse a limit of none.
            max_recv_sge: 1,
        };
        // SAFETY: `Self` keeps the domain and the completion queue alive. `pair` is checked for
        // null before its number is read.
        let (number, pair) = unsafe {
            let pair = (library.ibv_create_qp)(device.domain.as_ptr(), &mut init);
            let pair = Handle::new(pair, library.ibv_destroy_qp)?;
            ((*pair.as_ptr()).qp_num, pair)
        };
        let mut address = Address::new(&lock(&device.current).0, number, psn);
        address.reads = limits.max_reads as u8;
        Ok(Self { pair, reservation, limits: limits.within(&init.cap), address, chain: Vec::new() })
    }

    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.reservation.device
    }

    /// Where [`Device::poll`] counts its completions.
    pub fn status(&self) -> &Arc<QueueStatus> {
        &self.reservation.status
    }

    /// The capacities that the device granted and, once it is connected, that the peer allows.
    #[inline]
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// What the peer passes to [`connect`](Self::connect).
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    /// Connects to `peer`, once. The pair outlasts an outage that is shorter than `timeout`. A write
    /// that arrives before its target has connected is lost, and sent again only after a sixth of that.
    pub fn connect(&mut self, peer: &Address, timeout: Duration) -> Result<()> {
        let route = self.address.route_to(peer)?;
        let max_reads = self.address.reads.min(peer.reads).max(1);
        self.limits.max_reads = max_reads.into();
        let device = self.device();

        // SAFETY: all integers.
        let mut attr: sys::ibv_qp_attr = unsafe { mem::zeroed() };
        attr.pkey_index = lock(&device.current).1;
        attr.port_num = device.port.number;
        attr.qp_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0
            | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0
            | (u32::from(device.has_atomics()) * ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC.0);
        // The code for 256 bytes is 1.
        attr.path_mtu = (route.mtu / 128).max(2).ilog2();
        attr.dest_qp_num = peer.queue_pair;
        attr.rq_psn = peer.psn;
        attr.sq_psn = self.address.psn;
        attr.timeout = ack_timeout(timeout);
        attr.retry_cnt = RETRIES;
        attr.rnr_retry = RNR_RETRIES;
        attr.min_rnr_timer = 12;
        attr.max_rd_atomic = max_reads;
        attr.max_dest_rd_atomic = max_reads;

        let path = &mut attr.ah_attr;
        path.port_num = device.port.number;
        path.dlid = peer.lid;
        path.sl = device.choice.service_level;
        if route.global {
            path.is_global = 1;
            path.grh.dgid.raw = route.to.address.octets();
            path.grh.sgid_index = route.from.index;
            path.grh.hop_limit = HOP_LIMIT;
            path.grh.traffic_class = device.choice.traffic_class;
        }

        self.make_ready(attr).map_err(|error| {
            format!(
                "cannot connect {} {} to the peer's {}: {error}; check that these addresses reach \
                 each other, or choose others with RINGBELL_DEVICE and RINGBELL_GID_INDEX",
                device.port.device, route.from, route.to
            )
        })
    }

    /// Moves through INIT and RTR to RTS, giving each state the attributes that it requires.
    fn make_ready(&self, mut attr: sys::ibv_qp_attr) -> io::Result<()> {
        let local = Mask::IBV_QP_PKEY_INDEX.0 | Mask::IBV_QP_PORT.0 | Mask::IBV_QP_ACCESS_FLAGS.0;
        let receiving = Mask::IBV_QP_AV.0
            | Mask::IBV_QP_PATH_MTU.0
            | Mask::IBV_QP_DEST_QPN.0
            | Mask::IBV_QP_RQ_PSN.0
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC.0
            | Mask::IBV_QP_MIN_RNR_TIMER.0;
        let sending = Mask::IBV_QP_SQ_PSN.0
            | Mask::IBV_QP_TIMEOUT.0
            | Mask::IBV_QP_RETRY_CNT.0
            | Mask::IBV_QP_RNR_RETRY.0
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC.0;
        let modify = self.device().adapter.library.ibv_modify_qp;
        for (state, fields) in [
            (ibv_qp_state::IBV_QPS_INIT, local),
            (ibv_qp_state::IBV_QPS_RTR, receiving),
            (ibv_qp_state::IBV_QPS_RTS, sending),
        ] {
            attr.qp_state = state;
            let fields = (Mask::IBV_QP_STATE.0 | fields) as c_int;
            // SAFETY: the pair is live, and the kernel checks the values.
            let step = || unsafe { modify(self.pair.as_ptr(), &mut attr, fields) };
            retry_timeouts(step)?;
        }
        Ok(())
    }

    /// Posts `requests` as one chain. An error shows in the status, and some may be under way then.
    ///
    /// # Safety
    /// The pair is connected, and the requests keep to its [`Limits`]. The SGEs of an inline write
    /// are readable now. Those of any other request stay registered, and writable for a read, until
    /// a completion covers it or the pair is dropped.
    #[inline]
    pub unsafe fn post(&mut self, requests: &[WorkRequest], sges: &[Sge]) {
        if requests.is_empty() {
            return;
        }
        if self.chain.len() < requests.len() {
            // SAFETY: integers and pointers, for which zero means none.
            let blank = || unsafe { mem::zeroed() };
            self.chain.resize_with(requests.len(), blank);
        }
        let mut first = ptr::null_mut();
        for (wr, request) in self.chain.iter_mut().zip(requests).rev() {
            let list = &sges[request.sges.clone()];
            debug_assert!(request.fits(sges, self.limits), "{request:?} {list:?}");
            wr.wr_id = self.reservation.id;
            wr.next = first;
            wr.sg_list = list.as_ptr().cast_mut().cast();
            wr.num_sge = list.len() as c_int;
            wr.send_flags = (u32::from(request.inline) * ibv_send_flags::IBV_SEND_INLINE.0)
                | (u32::from(request.signalled) * ibv_send_flags::IBV_SEND_SIGNALED.0);
            let (remote_addr, rkey) = (request.address, request.key);
            let rdma = sys::wr_t { rdma: sys::rdma_t { remote_addr, rkey } };
            let atomic = |compare_add, swap| sys::wr_t {
                atomic: sys::atomic_t { remote_addr, compare_add, swap, rkey },
            };
            (wr.opcode, wr.wr) = match request.opcode {
                Opcode::Write => (IBV_WR_RDMA_WRITE, rdma),
                Opcode::WriteWithImmediate => (IBV_WR_RDMA_WRITE_WITH_IMM, rdma),
                Opcode::Read => (IBV_WR_RDMA_READ, rdma),
                Opcode::Atomic(Atomic::FetchAdd(addend)) => {
                    (IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(addend, 0))
                }
                Opcode::Atomic(Atomic::CompareSwap { expected, new }) => {
                    (IBV_WR_ATOMIC_CMP_AND_SWP, atomic(expected, new))
                }
            };
            first = wr;
        }
        let mut refused = ptr::null_mut();
        // SAFETY: the chain and its SGEs are valid during the call, which only reads them. The
        // caller answers for the memory that they name.
        self.note_post(unsafe { sys::ibv_post_send(self.pair.as_ptr(), first, &mut refused) });
    }

    /// Posts a receive, for one of the peer's writes with immediate. The pair must be connected, and
    /// hold fewer than [`RECEIVES`]. An error shows in the status.
    pub fn post_receive(&mut self) {
        // SAFETY: integers and pointers, for which zero means none. The request names no memory.
        self.note_post(unsafe {
            let mut request: sys::ibv_recv_wr = mem::zeroed();
            request.wr_id = self.reservation.id | RECEIVE;
            sys::ibv_post_recv(self.pair.as_ptr(), &mut request, &mut ptr::null_mut())
        });
    }

    #[inline]
    fn note_post(&self, status: c_int) {
        if let Err(error) = succeeded(status) {
            // A completion may hold the root cause.
            self.device().poll();
            self.status().fail(|| format!("{} refused a work request: {error}", self.device()));
        }
    }
}

/// The least `n` for which retries that are 4.096 µs × 2^`n` apart go on for all of `timeout`.
fn ack_timeout(timeout: Duration) -> u8 {
    let units = timeout.as_nanos().div_ceil(4096 * u128::from(RETRIES));
    // 0 would mean no timeout.
    units.next_power_of_two().ilog2().clamp(1, 31) as u8
}

/// Retries an `ibv_modify_qp` that timed out, which leaves the queue pair as it was.
fn retry_timeouts(mut step: impl FnMut() -> c_int) -> io::Result<()> {
    for _ in 1..RESOLVE_ATTEMPTS {
        match succeeded(step()) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                tracing::info!("the peer's RoCE address did not resolve; asking again");
            }
            outcome => return outcome,
        }
    }
    succeeded(step())
}

#[cfg(test)]
mod tests {
    use libc::{EINVAL, ETIMEDOUT};

    use super::*;

    #[test]
    fn the_last_retry_comes_after_the_timeout_and_before_twice_that() {
        for timeout in [1, 5, 26, 30, 1000].map(Duration::from_secs) {
            let last = Duration::from_nanos(4096 << ack_timeout(timeout)) * RETRIES.into();
            assert!((timeout..2 * timeout).contains(&last), "{last:?} for {timeout:?}");
        }
        assert_eq!([Duration::ZERO, Duration::from_secs(1_000_000)].map(ack_timeout), [1, 31]);
    }

    #[test]
    fn only_a_timeout_is_tried_again_and_not_for_ever() {
        for (statuses, error) in [
            (&[0][..], None),
            (&[ETIMEDOUT, ETIMEDOUT, 0], None),
            (&[ETIMEDOUT, EINVAL], Some(EINVAL)),
            (&[ETIMEDOUT; RESOLVE_ATTEMPTS], Some(ETIMEDOUT)),
        ] {
            let mut left = statuses.iter();
            let outcome = retry_timeouts(|| *left.next().unwrap());
            assert_eq!(outcome.err().and_then(|error| error.raw_os_error()), error);
            assert_eq!(left.len(), 0);
        }
    }
}
