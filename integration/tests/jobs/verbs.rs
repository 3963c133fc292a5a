//! The layer over libibverbs, on a real device. Run these under `ci/rxe`.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringbell_transport::verbs::*;
use rustix::process::{Resource, Rlimit, setrlimit};

/// Lives in a read-only segment of the executable.
static TEXT: [u8; 26] = *b"abcdefghijklmnopqrstuvwxyz";
const LABELS: [usize; 2] = [7, 8];

fn span(bytes: &[u8]) -> Range<usize> {
    let start = bytes.as_ptr().expose_provenance();
    start..start + bytes.len()
}

fn sge(bytes: &[u8], key: u32) -> Sge {
    Sge { address: span(bytes).start as u64, length: bytes.len() as u32, key }
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "nothing happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `check` in a forked child, and fails unless it returns true.
fn in_child(check: impl FnOnce() -> bool) {
    let mut status = -1;
    // SAFETY: the child runs `check` and exits. The C library keeps its allocator usable there.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(120);
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check));
            libc::_exit(i32::from(!passed.unwrap_or(false)));
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

/// Two connected queue pairs, and memory that the first writes to through the second.
struct Loopback {
    writer: QueuePair,
    reader: Option<QueuePair>,
    region: MemoryRegion,
    target: Vec<u8>,
    device: Arc<Device>,
}

impl Loopback {
    fn new(choice: &Choice) -> Self {
        let device = Device::open(choice).unwrap();
        let [mut writer, mut reader] = LABELS.map(|label| device.queue_pair(label, 16).unwrap());
        writer.connect(&reader.address()).unwrap();
        reader.connect(&writer.address()).unwrap();
        let mut target = vec![0; 1 << 16];
        let start = target.as_mut_ptr().expose_provenance();
        // SAFETY: the region is dropped first, and the bytes are read only after a completion.
        let region = unsafe { device.register(start..start + target.len(), Access::Target) };
        Self { writer, reader: Some(reader), region: region.unwrap(), target, device }
    }

    fn source(&self, bytes: &'static [u8]) -> MemoryRegion {
        // SAFETY: the bytes are static.
        unsafe { self.device.register(span(bytes), Access::Source) }.unwrap()
    }

    fn write(&self, id: u64, sges: Range<usize>, offset: usize) -> WorkRequest {
        WorkRequest {
            is_read: false,
            id,
            sges,
            address: (span(&self.target).start + offset) as u64,
            key: self.region.remote_key,
            inline: false,
            signalled: true,
        }
    }

    /// Posts the writes, and waits for one completion.
    fn run(&mut self, writes: &[WorkRequest], sges: &[Sge]) -> Result<u64> {
        // SAFETY: every test keeps its sources until this returns.
        unsafe { self.writer.post(writes, sges) }?;
        eventually(|| self.writer.poll().transpose())
    }

    fn write_text(&mut self, offset: usize) -> Result<u64> {
        let source = self.source(&TEXT);
        let write = self.write(1, 0..1, offset);
        self.run(&[write], &[sge(&TEXT, source.local_key)])
    }
}

#[test]
fn a_missing_device_is_an_error_on_any_machine() {
    let choice = Choice { device: Some("absent".into()), ..Choice::default() };
    let error = Device::open(&choice).err().unwrap();
    let remedies = ["install rdma-core", "ibv_devinfo", "RINGBELL_DEVICE=absent"];
    assert!(remedies.iter().any(|text| error.contains(text)), "{error}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_chain_gathers_inlines_and_signals_only_where_asked() {
    let mut pair = Loopback::new(&Choice::default());
    let long: &[u8] = Vec::from_iter((0..50_000).map(|i| (i % 251) as u8)).leak();
    let regions = [pair.source(&TEXT), pair.source(long)];
    let inline = vec![b'i'; pair.writer.limits().max_inline];
    let sges = [
        sge(&TEXT[23..], regions[0].local_key),
        sge(&TEXT[..3], regions[0].local_key),
        sge(&inline, 0),
        sge(long, regions[1].local_key),
    ];
    let mut writes = [pair.write(1, 0..2, 1), pair.write(2, 2..3, 8), pair.write(3, 3..4, 1000)];
    (writes[0].signalled, writes[1].signalled) = (false, false);
    writes[1].inline = true;

    assert_eq!(pair.run(&writes, &sges), Ok(3));
    assert_eq!(&pair.target[..8], b"\0xyzabc\0");
    assert_eq!(pair.target[8..][..inline.len()], inline);
    assert!(pair.target[1000..][..long.len()] == *long);

    // A shorter chain must not run on into the longer one before it.
    assert_eq!(pair.write_text(0), Ok(1));
    assert_eq!(pair.write_text(0), Ok(1));
    assert_eq!(pair.writer.poll(), Ok(None));
    assert!(pair.device.next_fault().is_none());
}

#[test]
#[ignore = "needs an RDMA device"]
fn one_piece_no_inline_data_and_a_traffic_class_work() {
    let mut pair = Loopback::new(&Choice {
        max_sge: Some(1),
        max_inline: Some(0),
        traffic_class: 104,
        service_level: 3,
        ..Choice::default()
    });
    let limits = pair.writer.limits();
    assert_eq!((limits.max_sge, limits.max_inline), (1, 0));
    assert_eq!(pair.write_text(0), Ok(1));
    assert_eq!(pair.target[..26], TEXT);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_partition_is_looked_up_in_the_port() {
    let asking = |index| Choice { pkey_index: Some(index), ..Choice::default() };
    assert_eq!(Loopback::new(&asking(0)).write_text(0), Ok(1));
    let error = Device::open(&asking(u16::MAX)).err().unwrap();
    assert!(error.contains("RINGBELL_PKEY_INDEX=65535") && error.contains("index 0 ("), "{error}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_impossible_depth_is_lowered() {
    let device = Device::open(&Choice::default()).unwrap();
    let depth = device.queue_pair(0, usize::MAX).unwrap().limits().depth;
    assert!((16..1 << 24).contains(&depth), "{depth}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_write_past_the_region_fails_and_writes_nothing() {
    let mut pair = Loopback::new(&Choice::default());
    let error = pair.write_text(pair.target.len() - 1).unwrap_err();
    assert!(error.contains("remote access error"), "{error}");
    assert_eq!(pair.target.last(), Some(&0));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_write_to_a_dropped_queue_pair_fails_and_writes_nothing() {
    let mut pair = Loopback::new(&Choice::default());
    pair.reader = None;
    let error = pair.write_text(0).unwrap_err();
    assert!(error.contains("the peer is gone"), "{error}");
    assert_eq!(pair.target[0], 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_overrun_completion_queue_is_a_labelled_fault() {
    let mut pair = Loopback::new(&Choice::default());
    let source = pair.source(&TEXT);
    let (writes, sges) = ([pair.write(1, 0..1, 0)], [sge(&TEXT, source.local_key)]);
    let fault = eventually(|| {
        // SAFETY: the source outlives the writes. Soft-RoCE frees queue entries without a poll.
        _ = unsafe { pair.writer.post(&writes, &sges) };
        pair.device.next_fault()
    });
    assert_eq!(fault.label, Some(LABELS[0]));
    assert!(fault.cause.contains("completion queue"), "{fault:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn read_only_memory_is_no_target() {
    let device = Device::open(&Choice::default()).unwrap();
    // SAFETY: the bytes are static, and nobody learns the key.
    let refused = unsafe { device.register(span(&TEXT), Access::Target) };
    assert!(refused.err().unwrap().contains("writable"));
}

#[test]
#[ignore = "needs an RDMA device"]
fn too_little_locked_memory_names_ulimit() {
    let device = Device::open(&Choice::default()).unwrap();
    for limit in [0, 64 << 10] {
        in_child(|| {
            let (current, maximum) = (Some(limit), Some(limit));
            setrlimit(Resource::Memlock, Rlimit { current, maximum }).unwrap();
            // SAFETY: changes only this child. Root is exempt from the limit.
            unsafe { libc::setuid(65534) };
            let memory = vec![0; 1 << 20];
            // SAFETY: the memory outlives the region.
            let refused = unsafe { device.register(span(&memory), Access::Source) };
            refused.is_err_and(|error| error.contains("`ulimit -l`"))
        });
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forked_child_leaves_the_connection_intact() {
    let mut pair = Some(Loopback::new(&Choice::default()));
    in_child(|| pair.take().is_some());
    let mut pair = pair.unwrap();
    // Without fork safety, this store would move the page away from the device.
    pair.target[26] = b'!';
    assert_eq!(pair.write_text(0), Ok(1));
    assert_eq!(pair.target[..26], TEXT);
}
