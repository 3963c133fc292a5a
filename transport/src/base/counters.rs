//! What a rank has done so far.

/// Totals since this rank joined the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Sends started.
    pub messages_sent: u64,
    /// Messages that a receive has matched.
    pub messages_received: u64,
    /// The length of the sends.
    pub bytes_sent: u64,
    /// Bytes that the receives took.
    pub bytes_received: u64,
    /// Bytes sent by a copy into a ring, as opposed to straight between the two buffers.
    pub packed_bytes: u64,
    /// RDMA work requests posted.
    pub work_requests: u64,
    /// Work requests that moved a message straight between the two buffers.
    pub data_work_requests: u64,
    /// Work requests that asked a peer for a wake-up, before this rank slept.
    pub wake_up_requests: u64,
    /// Work requests that wrote a put into a window.
    pub remote_writes: u64,
    /// Work requests that read a get from a window.
    pub remote_reads: u64,
    /// Work requests that did an atomic operation on a window.
    pub remote_atomics: u64,
    /// RDMA completions polled.
    pub completions: u64,
    /// Registrations of users' memory with the RDMA device.
    pub registrations: u64,
    /// Look-ups that found a buffer in the registration cache.
    pub registration_hits: u64,
    /// Cached registrations that were dropped to make room.
    pub registration_evictions: u64,
    /// Cached registrations that were dropped because their memory was freed, moved or discarded.
    pub registration_invalidations: u64,
    /// Times that a rail to a peer failed, and its traffic moved to another.
    pub failovers: u64,
    /// Times that a frame had to queue because a peer's ring was full.
    pub ring_stalls: u64,
    /// Times that a non-blocking collective, a window or a partitioned message was advanced.
    pub task_steps: u64,
}

impl Counters {
    pub(crate) fn add(&mut self, other: &Self) {
        self.messages_sent += other.messages_sent;
        self.messages_received += other.messages_received;
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.packed_bytes += other.packed_bytes;
        self.work_requests += other.work_requests;
        self.data_work_requests += other.data_work_requests;
        self.wake_up_requests += other.wake_up_requests;
        self.remote_writes += other.remote_writes;
        self.remote_reads += other.remote_reads;
        self.remote_atomics += other.remote_atomics;
        self.completions += other.completions;
        self.registrations += other.registrations;
        self.registration_hits += other.registration_hits;
        self.registration_evictions += other.registration_evictions;
        self.registration_invalidations += other.registration_invalidations;
        self.failovers += other.failovers;
        self.ring_stalls += other.ring_stalls;
        self.task_steps += other.task_steps;
    }
}
