//! A reliable connection that posts RDMA writes and reads, and polls their completions.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::mem::{self, offset_of};
use std::ops::Range;
use std::sync::Arc;
use std::{io, ptr};

use super::library::succeeded;
use super::queues::Queues;
use super::sys::{
    self, ibv_access_flags, ibv_qp_attr_mask as Mask, ibv_qp_state, ibv_send_flags, ibv_wc_status,
};
use super::{Address, Device, Limits, Result};

/// An acknowledgement may take 4.096 µs × 2^17, about half a second, which outlasts congestion.
const ACK_TIMEOUT: u8 = 17;
/// Soft-RoCE takes 7 to mean for ever.
const RETRIES: u8 = 6;
/// On RoCE the kernel gives the peer's Ethernet address a second to resolve, which one lost packet
/// uses up. The service thread waits meanwhile, so all attempts end before a caller would be dropped.
const RESOLVE_ATTEMPTS: usize = 4;
const HOP_LIMIT: u8 = 64;
/// Common adapters serve this many reads of a connection at once.
const MAX_READS: c_int = 16;
const PSN_MASK: u32 = (1 << 24) - 1;

/// A piece of local memory that a write gathers.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sge {
    /// Where it starts.
    pub address: u64,
    /// Its bytes. Never 0, which some adapters read as 2 GiB.
    pub length: u32,
    /// The local key of its region. An inline write needs none.
    pub key: u32,
}

const _: () = assert!(
    size_of::<Sge>() == size_of::<sys::ibv_sge>()
        && offset_of!(Sge, address) == offset_of!(sys::ibv_sge, addr)
        && offset_of!(Sge, length) == offset_of!(sys::ibv_sge, length)
        && offset_of!(Sge, key) == offset_of!(sys::ibv_sge, lkey)
);

/// One RDMA write or, where it is posted as one, a read.
#[derive(Clone, Debug)]
pub struct Write {
    /// What [`QueuePair::poll`] returns for it.
    pub id: u64,
    /// Its pieces, among those posted with it.
    pub sges: Range<usize>,
    /// Where it lands in the peer.
    pub address: u64,
    /// The remote key of that region.
    pub key: u32,
    /// Copy the bytes while posting, so that they need no registration and are free at once.
    pub inline: bool,
    /// Report its completion, which also covers every write before it.
    pub signalled: bool,
}

/// One end of a connection. Once it is dropped, the device touches no memory on its behalf.
pub struct QueuePair {
    // Dropped before the device.
    queues: Queues,
    device: Arc<Device>,
    address: Address,
    max_reads: u8,
    /// Kept between posts, so that they do not allocate.
    chain: Vec<sys::ibv_send_wr>,
}

// SAFETY: the pointers in `chain` are rewritten by each post, and followed only during it.
unsafe impl Send for QueuePair {}

impl Device {
    /// Creates an unconnected queue pair. Its [`Fault`](super::Fault)s carry `label`.
    pub fn queue_pair(self: &Arc<Self>, label: usize, depth: usize) -> Result<QueuePair> {
        // A random start keeps stray packets of an earlier connection from being accepted.
        let psn = getrandom::u32().map_err(|error| format!("no random numbers: {error}"))?;
        // SAFETY: the queue pair keeps the device alive.
        let queues = unsafe { Queues::new(self, label, depth) }?;
        // SAFETY: the pair is live.
        let number = unsafe { (*queues.pair.as_ptr()).qp_num };
        let mut address = Address::new(&self.port, number, psn & PSN_MASK);
        let attributes = &self.adapter.attributes;
        let reads = attributes.max_qp_rd_atom.min(attributes.max_qp_init_rd_atom);
        address.reads = reads.clamp(1, MAX_READS) as u8;
        Ok(QueuePair { queues, device: Arc::clone(self), address, max_reads: 0, chain: Vec::new() })
    }
}

impl QueuePair {
    /// What this queue pair takes.
    #[inline]
    pub fn limits(&self) -> Limits {
        self.queues.limits
    }

    /// The reads that both ends take at once. Any more would hold up all that is posted after them.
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
        let mut settings: sys::ibv_qp_attr = unsafe { mem::zeroed() };
        settings.pkey_index = device.pkey_index;
        settings.port_num = device.port.number;
        settings.qp_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0
            | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
        // The code for 256 bytes is 1.
        settings.path_mtu = (route.mtu / 128).max(2).ilog2();
        settings.dest_qp_num = peer.queue_pair;
        settings.rq_psn = peer.psn;
        settings.sq_psn = self.address.psn;
        settings.timeout = ACK_TIMEOUT;
        settings.retry_cnt = RETRIES;
        // Required, though they govern only sends.
        settings.rnr_retry = RETRIES;
        settings.min_rnr_timer = 12;
        settings.max_rd_atomic = self.max_reads;
        settings.max_dest_rd_atomic = self.max_reads;

        let path = &mut settings.ah_attr;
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

        self.start(settings).map_err(|error| {
            format!(
                "cannot connect {} {} to the peer's {}: {error}; check that these addresses reach \
                 each other, or choose others with RINGBELL_DEVICE and RINGBELL_GID_INDEX",
                device.port.device, route.from, route.to
            )
        })
    }

    /// Walks through the states up to ready-to-send, giving each the settings that it requires.
    fn start(&self, mut settings: sys::ibv_qp_attr) -> io::Result<()> {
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
        let modify = self.device.library().ibv_modify_qp;
        for (state, fields) in [
            (ibv_qp_state::IBV_QPS_INIT, local),
            (ibv_qp_state::IBV_QPS_RTR, receiving),
            (ibv_qp_state::IBV_QPS_RTS, sending),
        ] {
            settings.qp_state = state;
            let fields = (Mask::IBV_QP_STATE.0 | fields) as c_int;
            // SAFETY: the pair is live, and the kernel checks the values.
            let step = || unsafe { modify(self.queues.pair.as_ptr(), &mut settings, fields) };
            outlast_timeouts(step)?;
        }
        Ok(())
    }

    /// Posts `writes` as one chain. After an error some may be under way: drop the queue pair.
    ///
    /// # Safety
    /// The pair is connected, and the writes keep to its [`Limits`]. The pieces of an inline write
    /// are readable now. Those of any other stay registered until a completion covers it, or the
    /// pair is dropped.
    #[inline]
    pub unsafe fn post(&mut self, writes: &[Write], sges: &[Sge]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.post_as(sys::ibv_wr_opcode::IBV_WR_RDMA_WRITE, writes, sges) }
    }

    /// Like [`post`](Self::post), but the bytes go from the peer into the pieces.
    ///
    /// # Safety
    /// As for `post`. Each read has one piece, which the device may write, and none is inline.
    pub unsafe fn post_reads(&mut self, reads: &[Write], sges: &[Sge]) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.post_as(sys::ibv_wr_opcode::IBV_WR_RDMA_READ, reads, sges) }
    }

    /// # Safety
    /// As for the two above.
    #[inline]
    unsafe fn post_as(&mut self, opcode: u32, writes: &[Write], sges: &[Sge]) -> Result<()> {
        if writes.is_empty() {
            return Ok(());
        }
        if self.chain.len() < writes.len() {
            // SAFETY: integers and pointers, for which zero means none.
            let blank = || unsafe { mem::zeroed() };
            self.chain.resize_with(writes.len(), blank);
        }
        let mut first = ptr::null_mut();
        for (request, write) in self.chain.iter_mut().zip(writes).rev() {
            let pieces = &sges[write.sges.clone()];
            debug_assert!(fits(write, pieces, self.queues.limits), "{write:?} {pieces:?}");
            request.wr_id = write.id;
            request.next = first;
            request.sg_list = pieces.as_ptr().cast_mut().cast();
            request.num_sge = pieces.len() as c_int;
            request.opcode = opcode;
            request.send_flags = (u32::from(write.inline) * ibv_send_flags::IBV_SEND_INLINE.0)
                | (u32::from(write.signalled) * ibv_send_flags::IBV_SEND_SIGNALED.0);
            request.wr.rdma = sys::rdma_t { remote_addr: write.address, rkey: write.key };
            first = request;
        }
        let mut refused = ptr::null_mut();
        // SAFETY: the chain and its pieces are valid during the call, which only reads them. The
        // caller answers for the memory that they name.
        let status = unsafe { sys::ibv_post_send(self.queues.pair.as_ptr(), first, &mut refused) };
        succeeded(status)
            .map_err(|error| format!("{} refused a work request: {error}", self.device))
    }

    /// The id of the next completed write. After an error the connection is dead.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<u64>> {
        // SAFETY: all integers.
        let mut completion: sys::ibv_wc = unsafe { mem::zeroed() };
        // SAFETY: the queue is live, and there is room for the one entry asked for.
        match unsafe { sys::ibv_poll_cq(self.queues.completions.as_ptr(), 1, &mut completion) } {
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
        let name_of = self.device.library().ibv_wc_status_str;
        // SAFETY: the function returns a static string for any value.
        let status = unsafe { CStr::from_ptr(name_of(failed.status)) }.to_string_lossy();
        format!(
            "an RDMA write or read on {} failed: {status} (vendor code {:#x}){advice}",
            self.device, failed.vendor_err
        )
    }
}

/// A step that timed out has left the queue pair as it was.
fn outlast_timeouts(mut step: impl FnMut() -> c_int) -> io::Result<()> {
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

/// Soft-RoCE accepts writes that an adapter would refuse, so debug builds check.
fn fits(write: &Write, pieces: &[Sge], limits: Limits) -> bool {
    let bytes: usize = pieces.iter().map(|piece| piece.length as usize).sum();
    pieces.len() <= limits.max_sge
        && pieces.iter().all(|piece| piece.length > 0)
        && bytes <= limits.max_message
        && (!write.inline || bytes <= limits.max_inline)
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
            let outcome = outlast_timeouts(|| *left.next().unwrap());
            assert_eq!(outcome.err().and_then(|error| error.raw_os_error()), error);
            assert_eq!(left.len(), 0);
        }
    }
}
