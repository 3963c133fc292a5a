//! The state of this machine's RDMA. Where libibverbs sees no device, sysfs tells why.

use std::fs;
use std::path::{Path, PathBuf};

use ringbell_transport::Probe;
use ringbell_transport::verbs::{self, Port};
use rustix::fs::{Access, access};
use rustix::process::{Resource, getrlimit};

const DEVICES: &str = "/sys/class/infiniband";
const MELLANOX: &str = "0x15b3";
const NETWORK_CLASS: &str = "0x02";
const PORT_VARIABLES: [&str; 4] =
    ["RINGBELL_DEVICE", "RINGBELL_PORT", "RINGBELL_GID_INDEX", "RINGBELL_PKEY_INDEX"];

/// The first thing that keeps this process from an adapter, if any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Availability {
    NoAdapter,
    NoDriver,
    NoUserInterface,
    NoDeviceFiles,
    Forbidden,
    Accessible,
}

/// The kernel's view of a port.
#[derive(Clone, Debug)]
pub(super) struct SysfsPort {
    pub(super) device: String,
    pub(super) number: u8,
    /// On RoCE, the network interface that carries it.
    pub(super) interface: Option<String>,
    /// On InfiniBand, whether the port has a link and waits for the subnet manager.
    pub(super) unmanaged: bool,
}

pub(super) struct Facts {
    pub(super) availability: Availability,
    pub(super) ports: Result<Vec<Port>, String>,
    pub(super) sysfs: Vec<SysfsPort>,
    pub(super) probe: Probe,
    /// The variables that narrow the choice of port.
    pub(super) narrowing: Vec<&'static str>,
    pub(super) locked_memory: Option<u64>,
    pub(super) may_raise_locked_memory: bool,
    pub(super) ptrace_scope: u8,
    pub(super) red_hat: bool,
}

impl Facts {
    /// Strips the remedy from an error, since each problem comes with a better one.
    pub(super) fn summarise(&self, cause: &str) -> String {
        match self.availability {
            Availability::NoAdapter => "this machine has no RDMA adapter".into(),
            _ => cause.split("; ").next().unwrap_or_default().into(),
        }
    }

    pub(super) fn gather() -> Self {
        let probe = Probe::run();
        let (ports, limit) = (verbs::ports(), getrlimit(Resource::Memlock));
        Self {
            availability: availability(),
            sysfs: ports.iter().flatten().map(sysfs).collect(),
            ports,
            narrowing: PORT_VARIABLES.into_iter().filter(|name| is_set(&probe, name)).collect(),
            locked_memory: limit.current.filter(|_| probe.locked_memory != Ok(usize::MAX)),
            may_raise_locked_memory: limit.maximum.is_none(),
            ptrace_scope: read("/proc/sys/kernel/yama/ptrace_scope").parse().unwrap_or(0),
            red_hat: Path::new("/etc/redhat-release").exists(),
            probe,
        }
    }
}

/// Whether a variable is in effect. None is if one of them is wrong.
pub(super) fn is_set(probe: &Probe, variable: &str) -> bool {
    let value = std::env::var_os(variable).unwrap_or_default();
    probe.settings_error.is_none() && !value.to_string_lossy().trim().is_empty()
}

fn availability() -> Availability {
    let is_verbs = |path: &PathBuf| name(path).starts_with("uverbs");
    let is_adapter = |pci: PathBuf| {
        read(pci.join("vendor")) == MELLANOX && read(pci.join("class")).starts_with(NETWORK_CLASS)
    };
    let files: Vec<_> = entries("/dev/infiniband").filter(is_verbs).collect();
    if entries(DEVICES).next().is_none() {
        if entries("/sys/bus/pci/devices").any(is_adapter) {
            Availability::NoDriver
        } else {
            Availability::NoAdapter
        }
    } else if !entries("/sys/class/infiniband_verbs").any(|path| is_verbs(&path)) {
        Availability::NoUserInterface
    } else if files.is_empty() {
        Availability::NoDeviceFiles
    } else if files.iter().all(|file| access(file, Access::READ_OK | Access::WRITE_OK).is_err()) {
        Availability::Forbidden
    } else {
        Availability::Accessible
    }
}

fn sysfs(port: &Port) -> SysfsPort {
    let device = Path::new(DEVICES).join(&port.device);
    let folder = device.join("ports").join(port.number.to_string());
    let ethernet = read(folder.join("link_layer")) == "Ethernet";
    // A port that is down has no GID to name its interface.
    let names = [read(folder.join("gid_attrs/ndevs/0")), read(device.join("parent"))];
    let mut names =
        names.into_iter().chain(entries(device.join("device/net")).map(|path| name(&path)));
    SysfsPort {
        device: port.device.clone(),
        number: port.number,
        interface: names.find(|name| ethernet && !name.is_empty()),
        unmanaged: !ethernet && read(folder.join("state")).ends_with("INIT"),
    }
}

/// The file's text, which is empty if there is no such file.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
