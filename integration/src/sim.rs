//! The simulated adapter: a `libibverbs.so.1`, built from `sim/`, that needs no device and no root.
//!
//! Every job on [`Link::Sim`](crate::Link::Sim) loads it. Variables of the job shape the devices:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SIM_DEVICES` | A word for each device, `sim0` first, with the network of each port. `1 2,3` is one port on network 1, and a second device with ports on 2 and 3. Ports reach only their own network, and network 0 reaches nothing. The default is `1`. |
//! | `SIM_PKEYS` | Each port's partition table, such as `7fff,8001`. Two limited members cannot talk. The default is `ffff`. |
//! | `SIM_PROFILE` | Names from [`PROFILES`], with spaces between them. |
//! | `SIM_RANKS_PER_HOST` | Spreads the launcher's ranks over hosts, each with devices of its own. Without it, `SIM_HOST` names the host, or it is 0. |
//! | `SIM_DEVICES_2` and so on | Replaces one of the first three variables on host 2. |
//! | `SIM_MEMLOCK` | With `1`, regions must fit in `RLIMIT_MEMLOCK`. It is off so that tests pass under any user's limit. |
//!
//! The adapter enforces keys, rights, bounds, queue depths and the states of queue pairs. A full
//! completion queue overruns. A request with no answer, or no receive, is repeated and given up by
//! its queue pair's own timers.
//!
//! The poster executes a request, by a copy between the processes. So the adapter shows nothing of
//! speed, of reordering, or of a registration whose pages were replaced.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub(crate) const FABRIC: &str = "SIM_FABRIC";
/// The folder of the library and its programs.
pub const FOLDER: &str = concat!(env!("OUT_DIR"), "/sim");

/// The ways in which a device can differ from a large InfiniBand adapter.
pub const PROFILES: [&str; 8] = [
    // 2 SGEs, and 1 for a read.
    "few-sges",
    "no-inline",
    // Grants 32 bytes when asked for more, and reports no error.
    "little-inline",
    "no-atomics",
    // 32 work requests, 127 completions and 1 outstanding read.
    "short-queues",
    // At most 1 MiB in a work request.
    "short-messages",
    // Refuses any registration without relaxed ordering.
    "relaxed-only",
    // RoCE v2 with an MTU of 1024.
    "roce",
];

/// The networks and devices of a job. A test needs one to change or read them, or to join ranks
/// that it starts one by one. It passes the fabric to [`Job::fabric`](crate::Job::fabric), and may
/// use it before, during and after the job.
pub struct Fabric {
    pub(crate) folder: PathBuf,
    _owned: Option<TempDir>,
}

impl Default for Fabric {
    fn default() -> Self {
        let folder = TempDir::new().expect("the temporary folder is writable");
        Self { folder: folder.path().into(), _owned: Some(folder) }
    }
}

impl Fabric {
    /// In a rank: the fabric that it runs on.
    pub fn of_this_job() -> Self {
        Self { folder: env::var_os(FABRIC).expect("the job is simulated").into(), _owned: None }
    }

    /// Port `number`, which counts from 1, of the device `sim{device}` on a host.
    pub fn port(&self, host: usize, device: usize, number: usize) -> Port<'_> {
        Port { fabric: self, place: [host, device, number] }
    }

    /// What the processes of a host have done so far on the device `sim{device}`.
    pub fn counts(&self, host: usize, device: usize) -> Counts {
        let line = self.port(host, device, 1).control("counts", "");
        let numbers: Vec<_> = line.split_whitespace().flat_map(str::parse).collect();
        let [requests, reads, atomics, immediates, bytes, registrations] =
            numbers.try_into().expect("six numbers");
        Counts { requests, reads, atomics, immediates, bytes, registrations }
    }
}

/// A device's counters. A work request counts only at its poster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    /// Work requests posted to send queues.
    pub requests: u64,
    /// RDMA reads executed.
    pub reads: u64,
    /// Atomics executed.
    pub atomics: u64,
    /// Writes with immediate executed.
    pub immediates: u64,
    /// The bytes of all executed requests.
    pub bytes: u64,
    /// Memory regions registered, the library's own included.
    pub registrations: u64,
}

/// A port of a [`Fabric`]. Each change raises its event in every process that has the device open.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    fabric: &'a Fabric,
    place: [usize; 3],
}

impl Port<'_> {
    /// Takes it down.
    pub fn down(self) {
        self.control("down", "");
    }

    /// Takes it down once it has carried `bytes` more, in either direction. The last request takes
    /// effect, but its acknowledgement is lost.
    pub fn down_after(self, bytes: usize) {
        self.control("down-after", &bytes.max(1).to_string());
    }

    /// Brings it up. Stalled requests go on at their next retry.
    pub fn up(self) {
        self.control("up", "");
    }

    /// Gives it another LID and GID. Packets for the old ones are lost.
    pub fn readdress(self) {
        self.control("readdress", "");
    }

    /// Replaces its partition table, which is written as in `SIM_PKEYS`.
    pub fn set_pkeys(self, table: &str) {
        self.control("pkeys", table);
    }

    /// Moves its queue pairs to the error state, each with `IBV_EVENT_QP_FATAL`.
    pub fn fail_queue_pairs(self) {
        self.control("fail-pairs", "");
    }

    /// Makes its whole device fail for good.
    pub fn fail_device(self) {
        self.control("fail-device", "");
    }

    fn control(self, command: &str, value: &str) -> String {
        let output = Command::new(Path::new(FOLDER).join("sim-control"))
            .env(FABRIC, &self.fabric.folder)
            .args(self.place.map(|number| number.to_string()))
            .args([command, value])
            .output()
            .expect("build.rs has built it");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }
}
