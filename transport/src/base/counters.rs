//! What a rank has done so far.

macro_rules! counters {
    ($(#[doc = $meaning:literal] $name:ident,)*) => {
        const COUNT: usize = [$(stringify!($name)),*].len();

        /// Totals since this rank joined the job.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $(#[doc = $meaning] pub $name: u64,)*
        }

        /// For tools that list the counters, in the order of the fields.
        #[doc(hidden)]
        impl Counters {
            pub const NAMES: [&str; COUNT] = [$(stringify!($name)),*];
            pub const MEANINGS: [&str; COUNT] = [$($meaning.trim_ascii()),*];

            pub fn values(&self) -> [u64; COUNT] {
                [$(self.$name),*]
            }
        }

        impl Counters {
            pub(crate) fn add(&mut self, other: &Self) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

counters! {
    /// Sends started.
    messages_sent,
    /// Messages that a receive has matched.
    messages_received,
    /// The total length of the sends that were started, in bytes.
    bytes_sent,
    /// The total length of the data that was received, in bytes.
    bytes_received,
    /// Bytes that were copied through a ring, and not sent directly between the two buffers.
    packed_bytes,
    /// RDMA work requests posted.
    work_requests,
    /// Work requests that moved a message straight between the two buffers.
    data_work_requests,
    /// Work requests that asked a peer for a wake-up, before this rank slept.
    wake_up_requests,
    /// Work requests that wrote a put into a window.
    remote_writes,
    /// Work requests that read a get from a window.
    remote_reads,
    /// Work requests that did an atomic operation on a window.
    remote_atomics,
    /// RDMA completions polled.
    completions,
    /// Registrations of users' memory with the RDMA device.
    registrations,
    /// Look-ups that found a buffer in the registration cache.
    registration_hits,
    /// Cached registrations that were dropped to make room.
    registration_evictions,
    /// Cached registrations that were dropped because their memory was freed, moved or discarded.
    registration_invalidations,
    /// Times that a rail to a peer failed, and its traffic moved to another.
    failovers,
    /// Times that a frame had to queue because a peer's ring was full.
    ring_stalls,
    /// Times that a non-blocking collective, a window or a partitioned message was advanced.
    task_steps,
}
