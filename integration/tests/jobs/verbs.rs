//! The layer over libibverbs, on the simulated adapter and on a real device.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringbell_integration::Link;
use ringbell_transport::verbs::*;
use rustix::process::{Resource, Rlimit, setrlimit};

macro_rules! on_every_device {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn sim() {
                let job = super::Link::Sim.job(1).without_launcher().env("SIM_MEMLOCK", "1");
                job.run(|_| super::$test());
            }

            #[test]
            #[ignore = "needs an RDMA device"]
            fn verbs() {
                super::$test();
            }
        }
    )+};
}

on_every_device!(
    a_chain_gathers_inlines_and_signals_only_where_asked,
    one_piece_no_inline_data_and_a_traffic_class_work,
    a_partition_is_looked_up_in_the_port,
    an_impossible_depth_is_lowered,
    a_write_past_the_region_fails_and_writes_nothing,
    a_write_to_a_dropped_queue_pair_fails_and_writes_nothing,
    a_write_with_immediate_makes_the_channel_readable,
    atomics_yield_the_old_value,
    read_only_memory_is_no_target,
    too_little_locked_memory_names_ulimit,
    a_forked_child_leaves_the_connection_intact,
);

/// Lives in a read-only segment of the executable.
static TEXT: [u8; 26] = *b"abcdefghijklmnopqrstuvwxyz";
const SHORT: Limits = Limits { depth: 16, ..Limits::MOST };
const TIMEOUT: Duration = Duration::from_secs(3);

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
        let [mut writer, mut reader] = [(); 2].map(|()| device.queue_pair(SHORT, 0).unwrap());
        writer.connect(&reader.address(), TIMEOUT).unwrap();
        reader.connect(&writer.address(), TIMEOUT).unwrap();
        let mut target = vec![0; 1 << 16];
        let start = target.as_mut_ptr().expose_provenance();
        // SAFETY: the region is dropped first, and the bytes are read only after a completion.
        let region = unsafe { device.register(start..start + target.len(), Access::Window) };
        Self { writer, reader: Some(reader), region: region.unwrap(), target, device }
    }

    fn source(&self, bytes: &'static [u8]) -> MemoryRegion {
        // SAFETY: the bytes are static.
        unsafe { self.device.register(span(bytes), Access::Send) }.unwrap()
    }

    fn write(&self, sges: Range<usize>, offset: usize) -> WorkRequest {
        WorkRequest {
            opcode: Opcode::Write,
            sges,
            address: (span(&self.target).start + offset) as u64,
            key: self.region.remote_key,
            inline: false,
            signalled: true,
        }
    }

    /// Posts the writes, and waits for one completion. Returns how many there have been.
    fn run(&mut self, writes: &[WorkRequest], sges: &[Sge]) -> Result<u64> {
        let status = self.writer.status().clone();
        let before = status.completions();
        // SAFETY: every test keeps its sources until this returns.
        unsafe { self.writer.post(writes, sges) };
        eventually(|| {
            self.device.poll();
            let completed = Some(status.completions()).filter(|&count| count > before);
            completed.map(Ok).or(status.failure().cloned().map(Err))
        })
    }

    fn write_text(&mut self, offset: usize) -> Result<u64> {
        let source = self.source(&TEXT);
        let write = self.write(0..1, offset);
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
    let mut writes = [pair.write(0..2, 1), pair.write(2..3, 8), pair.write(3..4, 1000)];
    (writes[0].signalled, writes[1].signalled) = (false, false);
    writes[1].inline = true;

    assert_eq!(pair.run(&writes, &sges), Ok(1));
    assert_eq!(&pair.target[..8], b"\0xyzabc\0");
    assert_eq!(pair.target[8..][..inline.len()], inline);
    assert!(pair.target[1000..][..long.len()] == *long);

    // A shorter chain must not run on into the longer one before it.
    assert_eq!(pair.write_text(0), Ok(2));
    assert_eq!(pair.write_text(0), Ok(3));
    pair.device.handle_events();
    assert_eq!(pair.writer.status().failure(), None);
}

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

fn a_partition_is_looked_up_in_the_port() {
    let asking = |index| Choice { pkey_index: Some(index), ..Choice::default() };
    assert_eq!(Loopback::new(&asking(0)).write_text(0), Ok(1));
    let error = Device::open(&asking(u16::MAX)).err().unwrap();
    assert!(error.contains("RINGBELL_PKEY_INDEX=65535") && error.contains("index 0 ("), "{error}");
}

fn an_impossible_depth_is_lowered() {
    let device = Device::open(&Choice::default()).unwrap();
    let depth = device.queue_pair(Limits::MOST, 0).unwrap().limits().depth;
    assert!((16..1 << 24).contains(&depth), "{depth}");
}

fn a_write_past_the_region_fails_and_writes_nothing() {
    let mut pair = Loopback::new(&Choice::default());
    let error = pair.write_text(pair.target.len() - 1).unwrap_err();
    assert!(error.contains("remote access error"), "{error}");
    assert_eq!(pair.target.last(), Some(&0));
}

fn a_write_to_a_dropped_queue_pair_fails_and_writes_nothing() {
    let mut pair = Loopback::new(&Choice::default());
    pair.reader = None;
    let error = pair.write_text(0).unwrap_err();
    assert!(error.contains("the peer is gone"), "{error}");
    assert_eq!(pair.target[0], 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_overrun_completion_queue_fails_the_device() {
    let mut pair = Loopback::new(&Choice::default());
    let source = pair.source(&TEXT);
    let (writes, sges) = ([pair.write(0..1, 0)], [sge(&TEXT, source.local_key)]);
    eventually(|| {
        // SAFETY: the source outlives the writes. Soft-RoCE frees queue entries without a poll.
        unsafe { pair.writer.post(&writes, &sges) };
        pair.device.handle_events();
        pair.device.has_failed().then_some(())
    });
    let refusal = pair.device.queue_pair(SHORT, 0).err().unwrap();
    assert!(refusal.contains("completion queue"), "{refusal}");
    assert!(pair.writer.status().failure().is_some());
}

fn a_write_with_immediate_makes_the_channel_readable() {
    let mut pair = Loopback::new(&Choice::default());
    let (source, reader) = (pair.source(&TEXT), pair.reader.as_mut().unwrap());
    reader.post_receive();
    let status = reader.status().clone();
    let write = WorkRequest { opcode: Opcode::WriteWithImmediate, ..pair.write(0..1, 0) };
    let unsignalled = [WorkRequest { signalled: false, ..write }];
    pair.device.arm();
    assert!(!pair.device.take_notifications());
    // SAFETY: the source outlives the write.
    unsafe { pair.writer.post(&unsignalled, &[sge(&TEXT, source.local_key)]) };
    eventually(|| pair.device.take_notifications().then_some(()));
    pair.device.poll();
    assert_eq!((status.immediates(), &pair.target[..26]), (1, &TEXT[..]));
}

fn atomics_yield_the_old_value() {
    let mut pair = Loopback::new(&Choice::default());
    let word =
        |pair: &Loopback, at: usize| u64::from_ne_bytes(pair.target[at..][..8].try_into().unwrap());
    let swap = |expected, new| Atomic::CompareSwap { expected, new };
    for (atomic, old, new) in [(Atomic::FetchAdd(5), 0, 5), (swap(4, 9), 5, 5), (swap(5, 7), 5, 7)]
    {
        let request = WorkRequest { opcode: Opcode::Atomic(atomic), ..pair.write(0..1, 0) };
        let result = sge(&pair.target[8..16], pair.region.local_key);
        pair.run(&[request], &[result]).unwrap();
        assert_eq!([word(&pair, 8), word(&pair, 0)], [old, new]);
    }
}

fn read_only_memory_is_no_target() {
    let device = Device::open(&Choice::default()).unwrap();
    // SAFETY: the bytes are static, and nobody learns the key.
    let refused = unsafe { device.register(span(&TEXT), Access::Grant) };
    assert!(refused.err().unwrap().contains("writable"));
}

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
            let refused = unsafe { device.register(span(&memory), Access::Send) };
            refused.is_err_and(|error| error.contains("`ulimit -l`"))
        });
    }
}

fn a_forked_child_leaves_the_connection_intact() {
    let mut pair = Some(Loopback::new(&Choice::default()));
    in_child(|| pair.take().is_some());
    let mut pair = pair.unwrap();
    // Without fork safety, this store would move the page away from the device.
    pair.target[26] = b'!';
    assert_eq!(pair.write_text(0), Ok(1));
    assert_eq!(pair.target[..26], TEXT);
}
