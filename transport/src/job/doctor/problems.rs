//! From facts to problems, each with its command. Nothing here touches the machine.

use super::facts::{Facts, Reach, Wiring};
use crate::verbs::Port;

const FULL_MTU: u16 = 4096;
/// With less, large jobs get smaller rings, and long messages are copied.
const AMPLE_LOCKED_MEMORY: u64 = 1 << 30;
const LIFT_LIMIT: &str = "echo '* - memlock unlimited' | sudo tee /etc/security/limits.d/rdma.conf";
const LOOK_CLOSER: &str = "RINGBELL_LOG=debug ringbell doctor";

/// Something that keeps jobs from running, or from running well.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Problem {
    /// A job would fail, or would leave an adapter unused. Otherwise this is advice.
    pub is_fault: bool,
    /// What is wrong.
    pub text: String,
    /// The shell command that mends it, or where none can, that tells more.
    pub fix: String,
}

fn problem(is_fault: bool, text: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { is_fault, text: text.into(), fix: fix.into() }
}

fn quote(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into()
}

impl Problem {
    /// The message begins with the variable.
    pub(super) fn in_settings(message: String) -> Self {
        let fix = format!("unset {}", quote(message.split(' ').next().unwrap_or_default()));
        problem(true, message, fix)
    }

    pub(super) fn in_interfaces(cause: String, asked_for: bool) -> Self {
        problem(asked_for, cause, if asked_for { "unset RINGBELL_INTERFACE" } else { "ip address" })
    }

    pub(super) fn in_trial(link: &str, cause: &str) -> Self {
        problem(true, format!("a transfer on {link} failed: {cause}"), LOOK_CLOSER)
    }
}

pub(super) fn find(facts: &Facts) -> Vec<Problem> {
    let mut problems = Vec::new();
    if facts.wanted != Some(false) {
        match (&facts.ports, &facts.chosen) {
            (Err(cause), _) => problems.push(no_ports(facts, &facts.summarise(cause))),
            (Ok(ports), None) => problems.extend(no_choice(facts, ports)),
            (Ok(_), Some(port)) => problems.extend(shortcomings(facts, port)),
        }
        problems.extend(locked_memory(facts).filter(|_| facts.reach != Reach::NoAdapter));
    }
    if facts.ptrace_scope == 2 {
        let text =
            "ranks may not copy from each other's memory, so long messages on shm are slower";
        problems.push(problem(false, text, "sudo sysctl kernel.yama.ptrace_scope=1"));
    }
    problems
}

fn no_ports(facts: &Facts, cause: &str) -> Problem {
    let (text, fix) = match facts.reach {
        Reach::NoAdapter if facts.wanted == Some(true) => (
            "RINGBELL_LINK asks for verbs, but this machine has no RDMA adapter",
            "unset RINGBELL_LINK",
        ),
        Reach::NoAdapter => {
            return problem(
                false,
                "this machine has no RDMA adapter; soft-RoCE on an INTERFACE makes one, for tests",
                "sudo modprobe rdma_rxe && sudo rdma link add rxe0 type rxe netdev INTERFACE",
            );
        }
        Reach::NoDriver => ("the adapter's RDMA driver is not loaded", "sudo modprobe mlx5_ib"),
        Reach::NoUserInterface => {
            ("the kernel does not offer its RDMA devices to programs", "sudo modprobe ib_uverbs")
        }
        Reach::NoDeviceFiles => (
            "the kernel has an RDMA device, but /dev/infiniband is missing, as in a container",
            "docker run --device /dev/infiniband --ulimit memlock=-1 --network host IMAGE",
        ),
        Reach::Forbidden => {
            ("this user may not open the RDMA devices", "sudo chmod a+rw /dev/infiniband/uverbs*")
        }
        Reach::Accessible if facts.red_hat => (cause, "sudo dnf install libibverbs"),
        Reach::Accessible => (cause, "sudo apt-get install libibverbs1 ibverbs-providers"),
    };
    problem(true, text, fix)
}

/// There are ports, and a job could use none.
fn no_choice(facts: &Facts, ports: &[Port]) -> Vec<Problem> {
    let cause = facts.usable.clone().err().unwrap_or_default();
    if ports.iter().any(|port| port.active && !port.gids.is_empty()) {
        return vec![match facts.narrowing.join(" ") {
            none if none.is_empty() => problem(true, cause, LOOK_CLOSER),
            variables => problem(true, cause, format!("unset {variables}")),
        }];
    }
    let mend = |(port, wiring): (&Port, &Wiring)| match &wiring.interface {
        _ if port.active => no_address(true, wiring),
        Some(interface) => problem(
            true,
            format!("{} is down: so is {interface}, or it has no cable", name(wiring)),
            format!("sudo ip link set dev {} up", quote(interface)),
        ),
        None if wiring.unmanaged => problem(
            true,
            format!(
                "{} waits for a subnet manager, which one machine or switch must run",
                name(wiring)
            ),
            "sudo systemctl start opensm",
        ),
        None => problem(
            true,
            format!("{} is down: check its cable and the switch", name(wiring)),
            format!("ibstat {} {}", quote(&port.device), port.number),
        ),
    };
    ports.iter().zip(&facts.wiring).map(mend).collect()
}

fn shortcomings(facts: &Facts, port: &Port) -> Vec<Problem> {
    let is_chosen = |wiring: &&Wiring| wiring.device == port.device && wiring.number == port.number;
    let Some(wiring @ Wiring { interface: Some(interface), .. }) =
        facts.wiring.iter().find(is_chosen)
    else {
        return Vec::new();
    };
    let mut problems = Vec::new();
    if !port.gids.iter().any(|gid| gid.merit().1) {
        problems.push(no_address(false, wiring));
    }
    if port.mtu < FULL_MTU {
        let text = format!(
            "{} has an MTU of {}; {FULL_MTU} is faster, if all machines and switches allow it",
            name(wiring),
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

fn no_address(is_fault: bool, wiring: &Wiring) -> Problem {
    let interface = quote(wiring.interface.as_deref().unwrap_or("INTERFACE"));
    let text = format!("{} has no GID that reaches beyond its own link", name(wiring));
    problem(is_fault, text, format!("sudo ip address add ADDRESS/PREFIX dev {interface}"))
}

fn locked_memory(facts: &Facts) -> Option<Problem> {
    let kib = facts.locked_memory.filter(|&bytes| bytes < AMPLE_LOCKED_MEMORY)? >> 10;
    let effect = if facts.locks_enough {
        "slows large jobs and long messages"
    } else {
        "is too low for RDMA"
    };
    let text = format!("the limit of {kib} KiB on locked memory {effect}");
    Some(match facts.may_raise_locked_memory {
        true => problem(!facts.locks_enough, text, "ulimit -l unlimited"),
        false => problem(!facts.locks_enough, text + "; log in again after the fix", LIFT_LIMIT),
    })
}

fn name(wiring: &Wiring) -> String {
    format!("{} port {}", wiring.device, wiring.number)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::Fabric;

    /// The problems of a healthy RoCE machine after a change.
    fn after(change: impl FnOnce(&mut Facts)) -> Vec<(bool, String)> {
        let port = Port::example("a", &[("192.0.2.1", Fabric::RoceV2)]);
        let interface = Some("e;0".into());
        let mut facts = Facts {
            reach: Reach::Accessible,
            ports: Ok(vec![port.clone()]),
            wiring: vec![Wiring { device: "a".into(), number: 1, interface, unmanaged: false }],
            chosen: Some(port),
            usable: Ok(()),
            wanted: None,
            narrowing: Vec::new(),
            locked_memory: None,
            locks_enough: true,
            may_raise_locked_memory: true,
            ptrace_scope: 1,
            red_hat: false,
        };
        change(&mut facts);
        find(&facts).into_iter().map(|problem| (problem.is_fault, problem.fix)).collect()
    }

    fn take_down(facts: &mut Facts) {
        (facts.chosen, facts.ports.as_mut().unwrap()[0].active) = (None, false);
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
        for (reach, is_fault, fix) in [
            (Reach::NoAdapter, false, "rdma link add"),
            (Reach::NoDriver, true, "modprobe mlx5_ib"),
            (Reach::NoUserInterface, true, "modprobe ib_uverbs"),
            (Reach::NoDeviceFiles, true, "--device /dev/infiniband"),
            (Reach::Forbidden, true, "chmod"),
            (Reach::Accessible, true, "ibverbs-providers"),
        ] {
            check(is_fault, fix, |facts| (facts.reach, facts.ports) = (reach, Err("none".into())));
        }
        check(true, "ip link set dev 'e;0' up", take_down);
        check(true, "opensm", |facts| {
            take_down(facts);
            (facts.wiring[0].interface, facts.wiring[0].unmanaged) = (None, true);
        });
        check(true, "unset RINGBELL_PORT", |facts| {
            (facts.chosen, facts.narrowing) = (None, vec!["RINGBELL_PORT"])
        });
        check(false, "mtu 4200", |facts| facts.chosen.as_mut().unwrap().mtu = 1024);
        check(false, "ip address add", |facts| {
            facts.chosen = Some(Port::example("a", &[("fe80::1", Fabric::RoceV2)]))
        });
        check(false, "ulimit -l unlimited", |facts| facts.locked_memory = Some(8 << 20));
        check(true, "limits.d", |facts| {
            (facts.locked_memory, facts.locks_enough) = (Some(64 << 10), false);
            facts.may_raise_locked_memory = false;
        });
        check(false, "ptrace_scope=1", |facts| facts.ptrace_scope = 2);
    }

    #[test]
    fn rdma_that_is_ruled_out_has_no_problems() {
        let found = after(|facts| {
            take_down(facts);
            facts.wanted = Some(false);
        });
        assert_eq!(found, []);
    }
}
