//! An RC queue pair with its own completion queue. It posts RDMA writes and reads.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::mem::{self, offset_of};
use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr};

use super::device::locked_memory_advice;
use super::library::{Handle, succeeded};
use super::sys::ibv_wr_opcode::{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE};
use super::sys::{
    self, ibv_access_flags, ibv_qp_attr_mask as Mask, ibv_qp_state, ibv_send_flags, ibv_wc_status,
};
use super::{Address, Device, Limits, Result};

/// An acknowledgement may take 4.096 µs × 2^17, about half a second, which outlasts congestion.
const ACK_TIMEOUT: u8 = 17;
/// The retry count. It is not 7, the most, since soft-RoCE would then retry for ever.
const RETRIES: u8 = 6;
/// On RoCE, the move to RTR gives the peer's Ethernet address a second to resolve, which one lost
/// packet uses up. All attempts together must end before the peer's handshake times out.
const RESOLVE_ATTEMPTS: usize = 4;
const HOP_LIMIT: u8 = 64;
/// The most outstanding RDMA reads to ask for (`max_rd_atomic`). Common adapters allow this many.
const MAX_READS: c_int = 16;
const PSN_MASK: u32 = (1 << 24) - 1;

/// A scatter-gather entry, with the layout of `ibv_sge`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sge {
    /// Where it starts.
    pub address: u64,
    /// In bytes. Never 0, which some adapters read as 2 GiB.
    pub length: u32,
    /// The `lkey` of its region. An inline write needs none.
    pub key: u32,
}

const _: () = assert!(
    size_of::<Sge>() == size_of::<sys::ibv_sge>()
        && offset_of!(Sge, address) == offset_of!(sys::ibv_sge, addr)
        && offset_of!(Sge, length) == offset_of!(sys::ibv_sge, length)
        && offset_of!(Sge, key) == offset_of!(sys::ibv_sge, lkey)
);

/// An RDMA write or read, as an `ibv_send_wr` describes it.
#[derive(Clone, Debug)]
pub struct WorkRequest {
    /// The `wr_id`, which [`QueuePair::poll`] returns.
    pub id: u64,
    /// An RDMA read, which has one SGE and is not inline. Otherwise an RDMA write.
    pub is_read: bool,
    /// Its part of the SGEs that are posted with it.
    pub sges: Range<usize>,
    /// The remote address.
    pub address: u64,
    /// The `rkey` of the remote region.
    pub key: u32,
    /// Copy the bytes while posting, so that they need no registration and are free at once.
    pub inline: bool,
    /// Generate a completion, which also covers every earlier work request.
    pub signalled: bool,
}

/// One end of a connection. Once it is dropped, the device touches no memory on its behalf.
pub struct QueuePair {
    // These three are dropped in this order.
    pair: Handle<sys::ibv_qp>,
    completions: Handle<sys::ibv_cq>,
    device: Arc<Device>,
    limits: Limits,
    address: Address,
    max_reads: u8,
    /// The list for `ibv_post_send`. It is kept, so that posting does not allocate.
    chain: Vec<sys::ibv_send_wr>,
}

// SAFETY: the pointers in `chain` are rewritten by each post, and followed only during it.
unsafe impl Send for QueuePair {}

impl Device {
    /// Creates an unconnected queue pair of `depth` entries, or of fewer if the device or locked
    /// memory cannot hold so many. Its [`Fault`](super::Fault)s carry `label`.
    pub fn queue_pair(self: &Arc<Self>, label: usize, depth: usize) -> Result<QueuePair> {
        QueuePair::first_granted(self, label, self.limits.shorter(depth))
    }
}

impl QueuePair {
    /// Creates a queue pair with the first of `candidates` that the device and locked memory allow.
    pub(super) fn first_granted(
        device: &Arc<Device>,
        label: usize,
        candidates: impl Iterator<Item = Limits>,
    ) -> Result<Self> {
        // A random first PSN keeps stray packets of an earlier connection from being accepted.
        let psn = getrandom::u32().map_err(|error| format!("no random numbers: {error}"))?;
        let mut refusal = io::ErrorKind::InvalidInput.into();
        for limits in candidates {
            match Self::create(device, label, psn & PSN_MASK, limits) {
                Ok(pair) => return Ok(pair),
                Err(error) => refusal = error,
            }
        }
        let (name, advice) = (&device.port.device, locked_memory_advice(&refusal));
        Err(format!("cannot create a queue pair on {name}: {refusal}{advice}"))
    }

    fn create(device: &Arc<Device>, label: usize, psn: u32, limits: Limits) -> io::Result<Self> {
        let (library, context) = (device.adapter.library, device.adapter.context.as_ptr());
        let label = ptr::without_provenance_mut(label);
        // After a failure every work request completes, signalled or not.
        let entries = limits.depth as c_int;
        // SAFETY: `Self` keeps the context alive. The library only stores the label.
        let completions = unsafe {
            let queue = (library.ibv_create_cq)(context, entries, label, ptr::null_mut(), 0);
            Handle::new(queue, library.ibv_destroy_cq)?
        };

        // SAFETY: integers and pointers, for which zero means none.
        let mut init: sys::ibv_qp_init_attr = unsafe { mem::zeroed() };
        init.qp_context = label;
        init.send_cq = completions.as_ptr();
        init.recv_cq = completions.as_ptr();
        init.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
        init.cap = sys::ibv_qp_cap {
            max_send_wr: limits.depth as u32,
            max_send_sge: limits.max_sge as u32,
            max_inline_data: limits.max_inline as u32,
            // No receive is ever posted, but a provider might refuse an empty receive queue.
            max_recv_wr: 1,
            max_recv_sge: 1,
        };
        // SAFETY: `Self` keeps the domain and the completion queue alive. `pair` is checked for
        // null before its number is read.
        let (number, pair) = unsafe {
            let pair = (library.ibv_create_qp)(device.domain.as_ptr(), &mut init);
            let pair = Handle::new(pair, library.ibv_destroy_qp)?;
            ((*pair.as_ptr()).qp_num, pair)
        };
        let mut address = Address::new(&device.port, number, psn);
        let attributes = &device.adapter.attributes;
        let reads = attributes.max_qp_rd_atom.min(attributes.max_qp_init_rd_atom);
        address.reads = reads.clamp(1, MAX_READS) as u8;
        let (device, limits) = (Arc::clone(device), limits.within(&init.cap));
        Ok(Self { pair, completions, device, limits, address, max_reads: 0, chain: Vec::new() })
    }

    /// The capacities that the device granted.
    #[inline]
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// How many RDMA reads may be outstanding. One more would stall all that is posted after it.
    pub fn max_reads(&self) -> usize {
        self.max_reads.into()
    }

    /// What the peer passes to [`connect`](Self::connect).
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    /// Connects to `peer`, once. A write that arrives before its target has connected is lost,
    /// and sent again only after half a second.
    pub fn connect(&mut self, peer: &Address) -> Result<()> {
        let route = self.address.route_to(peer)?;
        self.max_reads = self.address.reads.min(peer.reads).max(1);
        let device = &*self.device;

        // SAFETY: all integers.
        let mut attr: sys::ibv_qp_attr = unsafe { mem::zeroed() };
        attr.pkey_index = device.pkey_index;
        attr.port_num = device.port.number;
        attr.qp_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0
            | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
        // The code for 256 bytes is 1.
        attr.path_mtu = (route.mtu / 128).max(2).ilog2();
        attr.dest_qp_num = peer.queue_pair;
        attr.rq_psn = peer.psn;
        attr.sq_psn = self.address.psn;
        attr.timeout = ACK_TIMEOUT;
        attr.retry_cnt = RETRIES;
        // Required, though RNR applies only to sends, and none is posted.
        attr.rnr_retry = RETRIES;
        attr.min_rnr_timer = 12;
        attr.max_rd_atomic = self.max_reads;
        attr.max_dest_rd_atomic = self.max_reads;

        let path = &mut attr.ah_attr;
        path.port_num = device.port.number;
        path.dlid = peer.lid;
        path.sl = device.service_level;
        if route.global {
            path.is_global = 1;
            path.grh.dgid.raw = route.to.address.octets();
            path.grh.sgid_index = route.from.index;
            path.grh.hop_limit = HOP_LIMIT;
            path.grh.traffic_class = device.traffic_class;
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
        let modify = self.device.adapter.library.ibv_modify_qp;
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

    /// Posts `requests` as one chain. After an error some may be under way: drop the queue pair.
    ///
    /// # Safety
    /// The pair is connected, and the requests keep to its [`Limits`]. The SGEs of an inline write
    /// are readable now. Those of any other request stay registered, and writable for a read, until
    /// a completion covers it or the pair is dropped.
    #[inline]
    pub unsafe fn post(&mut self, requests: &[WorkRequest], sges: &[Sge]) -> Result<()> {
        if requests.is_empty() {
            return Ok(());
        }
        if self.chain.len() < requests.len() {
            // SAFETY: integers and pointers, for which zero means none.
            let blank = || unsafe { mem::zeroed() };
            self.chain.resize_with(requests.len(), blank);
        }
        let mut first = ptr::null_mut();
        for (wr, request) in self.chain.iter_mut().zip(requests).rev() {
            let list = &sges[request.sges.clone()];
            debug_assert!(fits(request, list, self.limits), "{request:?} {list:?}");
            wr.wr_id = request.id;
            wr.next = first;
            wr.sg_list = list.as_ptr().cast_mut().cast();
            wr.num_sge = list.len() as c_int;
            wr.opcode = if request.is_read { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE };
            wr.send_flags = (u32::from(request.inline) * ibv_send_flags::IBV_SEND_INLINE.0)
                | (u32::from(request.signalled) * ibv_send_flags::IBV_SEND_SIGNALED.0);
            wr.wr.rdma = sys::rdma_t { remote_addr: request.address, rkey: request.key };
            first = wr;
        }
        let mut refused = ptr::null_mut();
        // SAFETY: the chain and its SGEs are valid during the call, which only reads them. The
        // caller answers for the memory that they name.
        let status = unsafe { sys::ibv_post_send(self.pair.as_ptr(), first, &mut refused) };
        succeeded(status)
            .map_err(|error| format!("{} refused a work request: {error}", self.device))
    }

    /// The id of the next completed work request. After an error the connection is dead.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<u64>> {
        // SAFETY: all integers.
        let mut completion: sys::ibv_wc = unsafe { mem::zeroed() };
        // SAFETY: the queue is live, and there is room for the one entry asked for.
        match unsafe { sys::ibv_poll_cq(self.completions.as_ptr(), 1, &mut completion) } {
            0 => Ok(None),
            1 if completion.status == ibv_wc_status::IBV_WC_SUCCESS => Ok(Some(completion.wr_id)),
            1 => Err(self.describe(&completion)),
            _ => Err(format!("cannot poll for completions on {}", self.device)),
        }
    }

    #[cold]
    fn describe(&self, failed: &sys::ibv_wc) -> String {
        let advice = match failed.status {
            ibv_wc_status::IBV_WC_RETRY_EXC_ERR => {
                "; the peer is gone, or this GID or partition does not reach it: check the \
                 network, RINGBELL_DEVICE, RINGBELL_GID_INDEX and RINGBELL_PKEY_INDEX"
            }
            ibv_wc_status::IBV_WC_REM_ACCESS_ERR => "; the peer has withdrawn that memory",
            ibv_wc_status::IBV_WC_LOC_PROT_ERR => "; its buffer is not registered",
            ibv_wc_status::IBV_WC_WR_FLUSH_ERR => "; the connection had already failed",
            _ => "",
        };
        let name_of = self.device.adapter.library.ibv_wc_status_str;
        // SAFETY: the function returns a static string for any value.
        let status = unsafe { CStr::from_ptr(name_of(failed.status)) }.to_string_lossy();
        format!(
            "an RDMA write or read on {} failed: {status} (vendor code {:#x}){advice}",
            self.device, failed.vendor_err
        )
    }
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

/// Whether a work request keeps to the limits. Soft-RoCE accepts some that an adapter would refuse,
/// so debug builds check.
fn fits(request: &WorkRequest, list: &[Sge], limits: Limits) -> bool {
    let bytes: usize = list.iter().map(|sge| sge.length as usize).sum();
    list.len() <= limits.max_sge
        && list.iter().all(|sge| sge.length > 0)
        && bytes <= limits.max_message
        && (!request.inline || bytes <= limits.max_inline)
}

#[cfg(test)]
mod tests {
    use libc::{EINVAL, ETIMEDOUT};

    use super::*;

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
