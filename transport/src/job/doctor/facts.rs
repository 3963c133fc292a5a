//! What libibverbs and the kernel say. Where the first sees no device, the second tells why.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::process::{Resource, getrlimit};

use crate::base::{LinkChoice, LinkKind, Settings};
use crate::memory::locked_memory_limit;
use crate::verbs::{self, Device, Port};

const DEVICES: &str = "/sys/class/infiniband";
const MELLANOX: &str = "0x15b3";
const NETWORK_CLASS: &str = "0x02";

/// How far an adapter is from being within reach of this process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    NoAdapter,
    NoDriver,
    NoUserInterface,
    NoDeviceFiles,
    Forbidden,
    Accessible,
}

/// The kernel's view of a port.
#[derive(Clone, Debug)]
pub(super) struct Wiring {
    pub(super) device: String,
    pub(super) number: u8,
    /// On RoCE, the network interface that carries it.
    pub(super) interface: Option<String>,
    /// On InfiniBand, it has a link and waits for the subnet manager.
    pub(super) unmanaged: bool,
}

pub(super) struct Facts {
    pub(super) reach: Reach,
    pub(super) ports: Result<Vec<Port>, String>,
    pub(super) wiring: Vec<Wiring>,
    pub(super) chosen: Option<Port>,
    /// Whether a job could use RDMA, or why not.
    pub(super) usable: Result<(), String>,
    /// Whether the user insists on RDMA, or has ruled it out.
    pub(super) wanted: Option<bool>,
    /// The variables that narrow the choice of port.
    pub(super) narrowing: Vec<&'static str>,
    pub(super) locked_memory: Option<u64>,
    pub(super) locks_enough: bool,
    pub(super) may_raise_locked_memory: bool,
    pub(super) ptrace_scope: u8,
    pub(super) red_hat: bool,
}

impl Facts {
    /// A cause without its remedy, for which a problem has a better one.
    pub(super) fn summarise(&self, cause: &str) -> String {
        match self.reach {
            Reach::NoAdapter => "this machine has no RDMA adapter".into(),
            _ => cause.split("; ").next().unwrap_or_default().into(),
        }
    }

    pub(super) fn gather(settings: &Settings) -> Self {
        let (choice, device) = (&settings.device, Device::open(&settings.device));
        let ports = verbs::ports();
        let (locked, limit) = (locked_memory_limit(), getrlimit(Resource::Memlock));
        let narrowing = [
            choice.device.is_some().then_some("RINGBELL_DEVICE"),
            choice.port.is_some().then_some("RINGBELL_PORT"),
            choice.gid_index.is_some().then_some("RINGBELL_GID_INDEX"),
            choice.pkey_index.is_some().then_some("RINGBELL_PKEY_INDEX"),
        ];
        Self {
            reach: reach(),
            wiring: ports.iter().flatten().map(wiring).collect(),
            ports,
            chosen: device.as_ref().ok().map(|device| device.port().clone()),
            usable: device.and(locked.clone()).map(drop),
            wanted: match settings.link {
                LinkChoice::Best => None,
                LinkChoice::Only(link) | LinkChoice::Between(link) => Some(link == LinkKind::Verbs),
            },
            narrowing: narrowing.into_iter().flatten().collect(),
            locked_memory: limit.current.filter(|_| locked != Ok(usize::MAX)),
            locks_enough: locked.is_ok(),
            may_raise_locked_memory: limit.maximum.is_none(),
            ptrace_scope: read("/proc/sys/kernel/yama/ptrace_scope").parse().unwrap_or(0),
            red_hat: Path::new("/etc/redhat-release").exists(),
        }
    }
}

fn reach() -> Reach {
    let is_verbs = |path: &PathBuf| name(path).starts_with("uverbs");
    let is_adapter = |pci: PathBuf| {
        read(pci.join("vendor")) == MELLANOX && read(pci.join("class")).starts_with(NETWORK_CLASS)
    };
    let files: Vec<_> = entries("/dev/infiniband").filter(is_verbs).collect();
    if entries(DEVICES).next().is_none() {
        if entries("/sys/bus/pci/devices").any(is_adapter) {
            Reach::NoDriver
        } else {
            Reach::NoAdapter
        }
    } else if !entries("/sys/class/infiniband_verbs").any(|path| is_verbs(&path)) {
        Reach::NoUserInterface
    } else if files.is_empty() {
        Reach::NoDeviceFiles
    } else if files.iter().all(|file| access(file, Access::READ_OK | Access::WRITE_OK).is_err()) {
        Reach::Forbidden
    } else {
        Reach::Accessible
    }
}

fn wiring(port: &Port) -> Wiring {
    let device = Path::new(DEVICES).join(&port.device);
    let folder = device.join("ports").join(port.number.to_string());
    let ethernet = read(folder.join("link_layer")) == "Ethernet";
    // A port that is down has no GID to name its interface.
    let names = [read(folder.join("gid_attrs/ndevs/0")), read(device.join("parent"))];
    let mut names =
        names.into_iter().chain(entries(device.join("device/net")).map(|path| name(&path)));
    Wiring {
        device: port.device.clone(),
        number: port.number,
        interface: names.find(|name| ethernet && !name.is_empty()),
        unmanaged: !ethernet && read(folder.join("state")).ends_with("INIT"),
    }
}

/// Empty if there is no such file.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
