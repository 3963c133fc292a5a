//! Settings that a program gives in code.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::settings::{PREFIX, Settings};
use super::{Error, Result, Setting};

/// Settings for a node, or for a rank of a job. A setting that is not given here comes from its
/// `RINGBELL_` environment variable. The call that starts the node or joins the job reports a bad
/// name or value.
///
/// ```
/// use ringbell_transport::Builder;
///
/// let rank = Builder::new().link("shm").set("eager_limit", "16KiB").join()?;
/// assert_eq!(rank.size(), 1);
/// # Ok::<(), ringbell_transport::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    /// By the variable's name without its prefix.
    values: BTreeMap<String, String>,
}

impl Builder {
    /// Starts with the values of the `RINGBELL_` variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets any setting by the name of its variable. `name` may be in upper or lower case, with or
    /// without `RINGBELL_`. An empty value selects the default.
    pub fn set(mut self, name: &str, value: impl fmt::Display) -> Self {
        let name = name.trim().to_uppercase().replace('-', "_");
        self.values.insert(name.trim_start_matches(PREFIX).into(), value.to_string());
        self
    }

    /// Sets the password that every peer must know. There is no default.
    pub fn secret(self, secret: impl AsRef<str>) -> Self {
        self.set("SECRET", secret.as_ref())
    }

    /// Selects the link: `shm`, `verbs`, `tcp`, `verbs+shm` or `tcp+shm`. By default, the best link
    /// to each peer is used.
    pub fn link(self, link: &str) -> Self {
        self.set("LINK", link)
    }

    /// Sets how long a network outage may last before a connection is lost. The default is 30
    /// seconds, and the minimum is 5.
    pub fn peer_timeout(self, timeout: Duration) -> Self {
        self.set("PEER_TIMEOUT", timeout.as_secs_f64())
    }

    /// The text that a setting has here, or else in the environment. It is empty for the default.
    #[doc(hidden)]
    pub fn value(&self, setting: &Setting) -> String {
        let variable =
            || Some(std::env::var_os(setting.variable())?.to_string_lossy().into_owned());
        let value = self.values.get(setting.name).cloned().or_else(variable);
        value.unwrap_or_default().trim().into()
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        self.over(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    fn over(&self, variables: impl Iterator<Item = (String, String)>) -> Result<Settings> {
        let is_replaced =
            |name: &str| name.strip_prefix(PREFIX).is_some_and(|it| self.values.contains_key(it));
        let mut settings = Settings::parse(variables.filter(|(name, _)| !is_replaced(name)))?;
        for (name, value) in &self.values {
            settings.set(name, value).map_err(|it| Error::Setting(format!("the setting {it}")))?;
        }
        Ok(settings)
    }
}

/// Leaves out the values, since one may be the secret.
impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Builder").field(&self.values.keys()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_wins_and_variables_fill_in() {
        let variables = [("RING_SIZE", "bad"), ("CHECK", "1"), ("CORES", "3"), ("SECRET", "old")];
        let variables = variables.map(|(name, value)| (format!("{PREFIX}{name}"), value.into()));
        let builder = Builder::new().set("ring-size", "1M").set("RINGBELL_CHECK", false).secret("");
        let builder = builder.peer_timeout(Duration::from_millis(7500));
        let settings = builder.over(variables.into_iter()).unwrap();
        assert_eq!((settings.ring_size, settings.check), (Some(1 << 20), false));
        assert_eq!((settings.cores, settings.launch.secret), (Some(3), None));
        assert_eq!(settings.peer_timeout.as_millis(), 7500);
    }

    #[test]
    fn mistakes_are_named_and_the_secret_is_not() {
        let error = |name, value| {
            Builder::new().set(name, value).over(std::iter::empty()).unwrap_err().to_string()
        };
        assert!(error("check", "2").contains(r#"the setting CHECK is "2", but must be 1 or 0"#));
        assert!(error("eager", "").contains("EAGER does not exist: did you mean"));
        assert!(!format!("{:?}", Builder::new().secret("hunter2")).contains("hunter2"));
    }
}
