//! `ringbell doctor`: prints the library's diagnosis of this machine.

mod json;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use ringbell_transport::Diagnosis;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print JSON in place of text
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: &Options) -> ExitCode {
    let diagnosis = Diagnosis::make();
    let host = ringbell_transport::host_name();
    let healthy = !diagnosis.problems.iter().any(|problem| problem.is_fault);
    let report = match options.json {
        true => json::render(&diagnosis, &host, healthy).to_string(),
        false => text::render(&diagnosis, &host),
    };
    // In one write, since a launcher may run one of us on every machine.
    match io::stdout().write_all((report + "\n").as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            crate::say(&format!("ringbell: cannot write the report: {error}"));
            ExitCode::FAILURE
        }
        _ => u8::from(!healthy).into(),
    }
}
