//! `RINGBELL_LOG`: `tracing` events on stderr.

use std::fmt;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::layer::SubscriberExt;

/// Parses `RINGBELL_LOG`. The error says what was expected.
pub(crate) fn parse_filter(text: &str) -> Result<Targets, String> {
    let text = text.to_lowercase().replace(char::is_whitespace, "");
    // An empty part would stand for `error`, and undo the level before it.
    let text = text.split(',').filter(|part| !part.is_empty()).collect::<Vec<_>>().join(",");
    // Any other word would pass for the name of a module, and a misspelt level would show nothing.
    let is_sound = |part: &str| match part.split_once('=') {
        Some((module, level)) => !module.is_empty() && !level.is_empty(),
        None => part.starts_with("ringbell") || part.parse::<LevelFilter>().is_ok(),
    };
    let filter = text.parse().ok().filter(|_| text.split(',').all(is_sound));
    filter.ok_or_else(|| {
        "a level (off, error, warn, info, debug or trace), or a list such as \
         warn,ringbell_transport::verbs=debug"
            .into()
    })
}

/// The prefix of each line: the time and the rank.
struct Stamp(Option<usize>);

impl FormatTime for Stamp {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        SystemTime.format_time(line)?;
        self.0.map_or(Ok(()), |rank| write!(line, " rank {rank}"))
    }
}

/// Installs a subscriber that prints, unless the application has one of its own.
pub(crate) fn start_log(filter: &Targets, rank: Option<usize>) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_timer(Stamp(rank))
        .log_internal_errors(false);
    let subscriber = tracing_subscriber::registry().with(lines).with(filter.clone());
    let _ = tracing::subscriber::set_global_default(subscriber);
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn filters_work_as_people_type_them() {
        for text in ["debug,", "DEBUG", "ringbell", "warn, ringbell_transport::verbs = Debug"] {
            let filter = parse_filter(text).unwrap();
            assert!(
                filter.would_enable("ringbell_transport::verbs::port", &Level::DEBUG),
                "{text}"
            );
        }
        assert!(!parse_filter("info").unwrap().would_enable("ringbell", &Level::DEBUG));
        for text in ["debgu", "ringbell=loud", "=info", "ringbell=", "a=b=c"] {
            assert!(parse_filter(text).is_err(), "{text}");
        }
    }
}
