//! Turns facts into problems, each with a command that fixes it. Nothing here touches the machine.

use ringbell_transport::verbs::{Gid, Port};
use ringbell_transport::{CannotWatch, Reach};

use super::facts::{Availability, Facts, SysfsPort};

const FULL_MTU: u16 = 4096;
/// With less, large jobs get smaller rings, and long messages are copied.
const AMPLE_LOCKED_MEMORY: u64 = 1 << 30;
const LIFT_LIMIT: &str = "echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/rdma.conf";
const DEBUG_COMMAND: &str = "RINGBELL_LOG=debug ringbell doctor";

/// Something that keeps jobs from running, or from running well.
pub(super) struct Problem {
    /// Whether a job would fail or leave an adapter unused. Otherwise the problem is only advice.
    pub(super) is_fault: bool,
    pub(super) text: String,
    /// The shell command that fixes the problem or, where none can, tells more about it.
    pub(super) fix: String,
}

fn problem(is_fault: bool, text: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { is_fault, text: text.into(), fix: fix.into() }
}

fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into()
}

impl Problem {
    /// A wrong variable, whose name begins `message`.
    pub(super) fn in_settings(message: String) -> Self {
        let fix = format!("unset {}", quote(message.split(' ').next().unwrap_or_default()));
        problem(true, message, fix)
    }

    pub(super) fn in_interfaces(cause: String, asked_for: bool) -> Self {
        problem(asked_for, cause, if asked_for { "unset RINGBELL_INTERFACE" } else { "ip address" })
    }

    pub(super) fn in_launcher(cause: &str) -> Self {
        problem(false, format!("the paths between machines were not tried: {cause}"), DEBUG_COMMAND)
    }

    pub(super) fn in_trial(link: &str, cause: &str) -> Self {
        problem(true, format!("a transfer on {link} failed: {cause}"), DEBUG_COMMAND)
    }
}

pub(super) fn find(facts: &Facts) -> Vec<Problem> {
    let mut problems = Vec::new();
    if facts.probe.wants_rdma != Some(false) {
        match (&facts.ports, &facts.probe.port) {
            (Err(cause), _) => problems.push(no_ports(facts, &facts.summarise(cause))),
            (Ok(ports), Err(cause)) => problems.extend(no_choice(facts, ports, cause)),
            (Ok(_), Ok(port)) => problems.extend(shortcomings(facts, port)),
        }
        problems
            .extend(locked_memory(facts).filter(|_| facts.availability != Availability::NoAdapter));
        problems.extend(no_registration_cache(facts));
    }
    if facts.ptrace_scope == 2 {
        let text =
            "ranks may not copy from each other's memory, so long messages on shm are slower";
        problems.push(problem(false, text, "sudo sysctl kernel.yama.ptrace_scope=1"));
    }
    problems
}

fn no_registration_cache(facts: &Facts) -> Option<Problem> {
    let cause =
        facts.probe.registration_cache.as_ref().err().filter(|_| facts.probe.port.is_ok())?;
    let fix = match cause {
        CannotWatch::TurnedOff => "unset RINGBELL_REGISTRATION_CACHE",
        CannotWatch::Denied => "docker run --security-opt seccomp=PROFILE_WITH_USERFAULTFD IMAGE",
        CannotWatch::Unsupported => "grep USERFAULTFD /boot/config-$(uname -r)",
        CannotWatch::Other(_) => DEBUG_COMMAND,
    };
    Some(problem(
        false,
        format!("long messages are slower with no registration cache: {cause}"),
        fix,
    ))
}

pub(super) fn between_machines(reach: &Reach) -> Vec<Problem> {
    let used = reach.networks.iter().filter(|network| network.is_used);
    let used: Vec<_> = used.flat_map(|network| &network.ports).collect();
    let isolated = reach.networks.iter().filter(|network| network.is_isolated);
    let unreachable = isolated.flat_map(|network| &network.ports).map(|(host, port)| {
        let text =
            format!("{port} on {host} reaches no other machine: check its cable and address");
        let others = used.iter().filter(|it| it.0 == *host).map(|it| it.1.as_str());
        match Vec::from_iter(others).join(",") {
            none if none.is_empty() => problem(true, text, "rdma link show"),
            others => {
                let fix = format!("export RINGBELL_DEVICE={}", quote(&others));
                problem(true, text + ", or leave it out", fix)
            }
        }
    });
    let obstacle = reach.obstacle.iter().map(|cause| {
        let cause = cause.split(". Run ").next().unwrap_or_default();
        problem(true, format!("a job could not use RDMA: {cause}"), "rdma link show")
    });
    unreachable.chain(obstacle).collect()
}

fn no_ports(facts: &Facts, cause: &str) -> Problem {
    let (text, fix) = match facts.availability {
        Availability::NoAdapter if facts.probe.wants_rdma == Some(true) => (
            "RINGBELL_LINK asks for verbs, but this machine has no RDMA adapter",
            "unset RINGBELL_LINK",
        ),
        Availability::NoAdapter => {
            return problem(
                false,
                "this machine has no RDMA adapter; to test RDMA, run your COMMAND on soft-RoCE",
                "ringbell rxe COMMAND",
            );
        }
        Availability::NoDriver => {
            ("the adapter's RDMA driver is not loaded", "sudo modprobe mlx5_ib")
        }
        Availability::NoUserInterface => {
            ("the kernel does not offer its RDMA devices to programs", "sudo modprobe ib_uverbs")
        }
        Availability::NoDeviceFiles => (
            "the kernel has an RDMA device, but /dev/infiniband is missing, as in a container",
            "docker run --device /dev/infiniband --ulimit memlock=-1 --network host IMAGE",
        ),
        Availability::Forbidden => {
            ("this user may not open the RDMA devices", "sudo chmod a+rw /dev/infiniband/uverbs*")
        }
        Availability::Accessible if facts.red_hat => (cause, "sudo dnf install libibverbs"),
        Availability::Accessible => (cause, "sudo apt-get install libibverbs1 ibverbs-providers"),
    };
    problem(true, text, fix)
}

/// The problems of a machine that has ports, none of which a job could use.
fn no_choice(facts: &Facts, ports: &[Port], cause: &str) -> Vec<Problem> {
    if ports.iter().any(|port| port.active && !port.gids.is_empty()) {
        return vec![match facts.narrowing.join(" ") {
            none if none.is_empty() => problem(true, cause, DEBUG_COMMAND),
            variables => problem(true, cause, format!("unset {variables}")),
        }];
    }
    let remedy = |(port, sysfs): (&Port, &SysfsPort)| match &sysfs.interface {
        _ if port.active => no_address(true, sysfs),
        Some(interface) => problem(
            true,
            format!(
                "{} is down, because the interface {interface} is down or has no cable",
                name(sysfs)
            ),
            format!("sudo ip link set dev {} up", quote(interface)),
        ),
        None if sysfs.unmanaged => problem(
            true,
            format!(
                "{} waits for a subnet manager, which one machine or switch must run",
                name(sysfs)
            ),
            "sudo systemctl start opensm",
        ),
        None => problem(
            true,
            format!("{} is down: check its cable and the switch", name(sysfs)),
            format!("ibstat {} {}", quote(&port.device), port.number),
        ),
    };
    ports.iter().zip(&facts.sysfs).map(remedy).collect()
}

fn shortcomings(facts: &Facts, port: &Port) -> Vec<Problem> {
    let is_chosen = |sysfs: &&SysfsPort| sysfs.device == port.device && sysfs.number == port.number;
    let Some(sysfs @ SysfsPort { interface: Some(interface), .. }) =
        facts.sysfs.iter().find(is_chosen)
    else {
        return Vec::new();
    };
    let mut problems = Vec::new();
    if !port.gids.iter().any(Gid::is_routable) {
        problems.push(no_address(false, sysfs));
    }
    if port.mtu < FULL_MTU {
        let text = format!(
            "{} has an MTU of {}; {FULL_MTU} is faster, if all machines and switches allow it",
            name(sysfs),
            port.mtu
        );
        problems.push(problem(
            false,
            text,
            format!("sudo ip link set dev {} mtu 4200", quote(interface)),
        ));
    }
    problems
}

fn no_address(is_fault: bool, sysfs: &SysfsPort) -> Problem {
    let interface = quote(sysfs.interface.as_deref().unwrap_or("INTERFACE"));
    let text = format!("{} has no GID that reaches beyond its own link", name(sysfs));
    problem(is_fault, text, format!("sudo ip address add ADDRESS/PREFIX dev {interface}"))
}

fn locked_memory(facts: &Facts) -> Option<Problem> {
    let kib = facts.locked_memory.filter(|&bytes| bytes < AMPLE_LOCKED_MEMORY)? >> 10;
    let is_fault = facts.probe.locked_memory.is_err();
    let effect =
        if is_fault { "is too low for RDMA" } else { "slows large jobs and long messages" };
    let text = format!("the limit of {kib} KiB on locked memory {effect}");
    Some(match facts.may_raise_locked_memory {
        true => problem(is_fault, text, "ulimit -l unlimited"),
        false => problem(is_fault, text + "; log in again after the fix", LIFT_LIMIT),
    })
}

fn name(sysfs: &SysfsPort) -> String {
    format!("{} port {}", sysfs.device, sysfs.number)
}

#[cfg(test)]
mod tests {
    use ringbell_transport::{Probe, verbs::Fabric};

    use super::*;

    fn roce_port(address: &str) -> Port {
        Port {
            device: "a".into(),
            number: 1,
            active: true,
            software: false,
            rate: 100_000,
            mtu: 4096,
            max_message: 1 << 30,
            lid: 0,
            needs_gid: false,
            gids: vec![Gid { index: 0, address: address.parse().unwrap(), fabric: Fabric::RoceV2 }],
        }
    }

    /// The problems of a healthy RoCE machine after a change.
    fn after(change: impl FnOnce(&mut Facts)) -> Vec<(bool, String)> {
        let port = roce_port("::ffff:192.0.2.1");
        let interface = Some("e;0".into());
        let mut facts = Facts {
            availability: Availability::Accessible,
            ports: Ok(vec![port.clone()]),
            sysfs: vec![SysfsPort { device: "a".into(), number: 1, interface, unmanaged: false }],
            probe: Probe {
                settings: Default::default(),
                settings_error: None,
                wants_rdma: None,
                port: Ok(port),
                locked_memory: Ok(usize::MAX),
                registration_cache: Ok(()),
            },
            narrowing: Vec::new(),
            locked_memory: None,
            may_raise_locked_memory: true,
            ptrace_scope: 1,
            red_hat: false,
        };
        change(&mut facts);
        find(&facts).into_iter().map(|problem| (problem.is_fault, problem.fix)).collect()
    }

    fn take_down(facts: &mut Facts) {
        (facts.probe.port, facts.ports.as_mut().unwrap()[0].active) = (Err("down".into()), false);
    }

    #[track_caller]
    fn check(is_fault: bool, fix: &str, change: impl FnOnce(&mut Facts)) {
        let found = after(change);
        assert!(
            matches!(&found[..], [one] if one.0 == is_fault && one.1.contains(fix)),
            "{found:?}"
        );
    }

    #[test]
    fn each_problem_has_its_command() {
        assert_eq!(after(|_| {}), []);
        for (availability, is_fault, fix) in [
            (Availability::NoAdapter, false, "ringbell rxe"),
            (Availability::NoDriver, true, "modprobe mlx5_ib"),
            (Availability::NoUserInterface, true, "modprobe ib_uverbs"),
            (Availability::NoDeviceFiles, true, "--device /dev/infiniband"),
            (Availability::Forbidden, true, "chmod"),
            (Availability::Accessible, true, "ibverbs-providers"),
        ] {
            check(is_fault, fix, |facts| {
                (facts.availability, facts.ports) = (availability, Err("none".into()))
            });
        }
        check(true, "ip link set dev 'e;0' up", take_down);
        check(true, "opensm", |facts| {
            take_down(facts);
            (facts.sysfs[0].interface, facts.sysfs[0].unmanaged) = (None, true);
        });
        check(true, "unset RINGBELL_PORT", |facts| {
            (facts.probe.port, facts.narrowing) = (Err("none".into()), vec!["RINGBELL_PORT"])
        });
        check(false, "mtu 4200", |facts| facts.probe.port.as_mut().unwrap().mtu = 1024);
        check(false, "ip address add", |facts| facts.probe.port = Ok(roce_port("fe80::1")));
        check(false, "ulimit -l unlimited", |facts| facts.locked_memory = Some(8 << 20));
        check(true, "limits.d", |facts| {
            (facts.locked_memory, facts.probe.locked_memory) = (Some(64 << 10), Err("low".into()));
            facts.may_raise_locked_memory = false;
        });
        check(false, "seccomp", |facts| facts.probe.registration_cache = Err(CannotWatch::Denied));
        check(false, "ptrace_scope=1", |facts| facts.ptrace_scope = 2);
    }

    #[test]
    fn rdma_that_is_ruled_out_has_no_problems() {
        let found = after(|facts| {
            take_down(facts);
            facts.probe.wants_rdma = Some(false);
        });
        assert_eq!(found, []);
    }
}
