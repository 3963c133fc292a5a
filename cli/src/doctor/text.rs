//! The report for people.

use ringbell_transport::RdmaNetwork;
use ringbell_transport::verbs::Port;

use super::{Diagnosis, Facts};

pub(super) fn render(diagnosis: &Diagnosis, host: &str) -> String {
    let Diagnosis { facts, forecast, trials, reach, problems } = diagnosis;
    let Facts { ports, probe, locked_memory, .. } = facts;
    let mut lines =
        vec![format!("ringbell {} on {host}", env!("CARGO_PKG_VERSION")), String::new()];
    let mut section = |mut title: &str, rows: Vec<String>| {
        for row in rows {
            lines.push(format!("{:<18}{row}", std::mem::take(&mut title)));
        }
    };

    let ports = ports.iter().flatten().flat_map(|port| describe(port, probe.port.as_ref().ok()));
    section("RDMA ports", or_none(ports.collect()));
    let locked = locked_memory.map(|bytes| format!("{} KiB", bytes >> 10));
    section("Locked memory", vec![locked.unwrap_or("unlimited".into())]);
    let cache = probe.registration_cache.as_ref();
    section(
        "Registrations",
        vec![cache.map_or_else(|why| format!("not cached: {why}"), |()| "cached".into())],
    );
    let interfaces = forecast.interfaces.iter().flatten();
    section(
        "Interfaces",
        or_none(interfaces.map(|(name, address)| format!("{name} {address}")).collect()),
    );
    section("Inside a machine", vec![forecast.inside.into()]);
    let between = match &forecast.between {
        Ok(link) => format!("{link}: {}", forecast.why),
        Err(cause) => format!("none: {}, and {cause}", forecast.why),
    };
    section("Between machines", vec![between]);
    let trials = trials.iter().map(|(link, outcome)| match outcome {
        Ok(()) => format!("{link} passed"),
        Err(cause) => format!("{link} FAILED: {cause}"),
    });
    section("Loopback transfer", trials.collect());
    section("RDMA networks", reach.iter().flat_map(|it| &it.networks).flat_map(members).collect());

    for problem in problems {
        let kind = if problem.is_fault { "Fault" } else { "Advice" };
        lines.push(format!("\n{kind}: {}\n    {}", problem.text, problem.fix));
    }
    if !problems.iter().any(|problem| problem.is_fault) {
        lines.push("\nNo faults found.".into());
    }
    lines.join("\n")
}

/// A heading, and a row for each machine.
fn members(network: &RdmaNetwork) -> Vec<String> {
    let heading = match network {
        RdmaNetwork { is_isolated: true, .. } => "no other machine is reached by",
        RdmaNetwork { is_used: true, .. } => "these reach each other, and a job would use them",
        _ => "these reach each other, but a job would not use them",
    };
    let hosts = network.ports.chunk_by(|one, other| one.0 == other.0).map(|ports| {
        let names: Vec<_> = ports.iter().map(|(_, name)| name.as_str()).collect();
        format!("  {} {}", ports[0].0, names.join(","))
    });
    [heading.into()].into_iter().chain(hosts).collect()
}

fn or_none(rows: Vec<String>) -> Vec<String> {
    if rows.is_empty() { vec!["none".into()] } else { rows }
}

fn describe(port: &Port, chosen: Option<&Port>) -> Vec<String> {
    let Port { device, number, mtu, lid, .. } = port;
    if !port.active {
        return vec![format!("{device} port {number}: down")];
    }
    let kind = if port.software {
        "soft-RoCE".into()
    } else {
        format!("{} Gb/s", f64::from(port.rate) / 1e3)
    };
    let lid = if *lid == 0 { String::new() } else { format!(", LID {lid}") };
    let chosen = chosen.filter(|chosen| (&chosen.device, chosen.number) == (device, *number));
    let gids = port.gids.iter().map(|gid| {
        let is_chosen = chosen.is_some_and(|chosen| chosen.gids.contains(gid));
        format!("  {gid}{}", if is_chosen { ", chosen" } else { "" })
    });
    [format!("{device} port {number}: active, {kind}, MTU {mtu}{lid}")]
        .into_iter()
        .chain(gids)
        .collect()
}
