//! The report for programs.

use ringbell_transport::RdmaNetwork;
use ringbell_transport::verbs::{Gid, Port};
use serde_json::{Value, json};

use super::{Diagnosis, Facts};

pub(super) fn render(diagnosis: &Diagnosis, host: &str, healthy: bool) -> Value {
    let Diagnosis { facts, forecast, trials, reach, problems } = diagnosis;
    let Facts { ports, probe, locked_memory, .. } = facts;
    let interfaces = forecast.interfaces.iter().flatten();
    json!({
        "host": host,
        "version": env!("CARGO_PKG_VERSION"),
        "healthy": healthy,
        "ports": Value::from_iter(ports.iter().flatten().map(port)),
        "chosen_port": probe.port.as_ref().ok().map(port),
        "locked_memory_bytes": locked_memory,
        "registration_cache": {
            "on": probe.registration_cache.is_ok(),
            "why_not": probe.registration_cache.as_ref().err().map(ToString::to_string),
        },
        "interfaces": Value::from_iter(interfaces.map(|(name, address)| json!({ "name": name, "address": address }))),
        "links": { "inside": forecast.inside, "between": forecast.between.as_ref().ok(), "why": forecast.why },
        "transfers": Value::from_iter(trials.iter().map(|(link, outcome)| {
            json!({ "link": link, "passed": outcome.is_ok(), "error": outcome.as_ref().err() })
        })),
        "networks": reach.as_ref().map(|reach| Value::from_iter(reach.networks.iter().map(network))),
        "problems": Value::from_iter(problems.iter().map(|problem| {
            json!({ "fault": problem.is_fault, "text": problem.text, "fix": problem.fix })
        })),
    })
}

fn network(network: &RdmaNetwork) -> Value {
    let ports = network.ports.iter().map(|(host, port)| json!({ "host": host, "port": port }));
    json!({ "ports": Value::from_iter(ports), "isolated": network.is_isolated, "used": network.is_used })
}

fn port(port: &Port) -> Value {
    let gid = |gid: &Gid| json!({ "index": gid.index, "address": gid.address.to_canonical(), "fabric": gid.fabric.to_string() });
    json!({
        "device": port.device,
        "port": port.number,
        "active": port.active,
        "software": port.software,
        "megabits_per_second": port.rate,
        "mtu": port.mtu,
        "lid": port.lid,
        "gids": Value::from_iter(port.gids.iter().map(gid)),
    })
}
