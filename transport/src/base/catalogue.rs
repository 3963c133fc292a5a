//! The settings as tools list them. Their descriptions are the rows of `docs/settings.md`.

use std::sync::LazyLock;

use super::settings::PREFIX;

/// A setting that a tool may show. The secret is none.
pub struct Setting {
    /// That of its variable.
    pub name: String,
    /// The heading under which the manual has it.
    pub topic: &'static str,
    /// Its meaning and its default, as plain text.
    pub description: String,
    /// Whether all ranks of a job must give it one value.
    pub must_agree: bool,
}

impl Setting {
    /// Those of one topic are in a row.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Setting>> = LazyLock::new(|| {
            let sections = include_str!("../../docs/settings.md").split("\n## ");
            let rows = sections.flat_map(|section| {
                let topic = section.lines().next().unwrap_or_default();
                section.lines().flat_map(move |line| Setting::of_row(topic, line))
            });
            rows.filter(|setting| setting.name.strip_prefix(PREFIX) != Some("SECRET")).collect()
        });
        &ALL
    }

    fn of_row(topic: &'static str, line: &str) -> Vec<Self> {
        let ["", names, default, meaning, ""] = Vec::from_iter(line.split('|').map(str::trim))[..]
        else {
            return Vec::new();
        };
        let default = if default.is_empty() { "none" } else { default };
        let description = without_markup(&format!("{meaning} Default: {default}."));
        let setting = |cell: &str| {
            let (name, must_agree) = (cell.split('`').nth(1)?.into(), cell.ends_with('*'));
            Some(Self { name, topic, description: description.clone(), must_agree })
        };
        names.split(',').filter_map(setting).collect()
    }
}

/// Leaves the text of each link.
fn without_markup(text: &str) -> String {
    let mut parts = text.split("](");
    let first = parts.next();
    let others = parts.filter_map(|part| Some(part.split_once(')')?.1));
    String::from_iter(first.into_iter().chain(others)).replace(['[', '`'], "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::settings::VARIABLES;

    #[test]
    fn the_manual_has_each_setting_once() {
        let mut listed = Vec::from_iter(Setting::all().iter().map(|it| &it.name[PREFIX.len()..]));
        listed.extend(["SECRET", "TEST_PAUSES"]);
        let mut parsed = Vec::from_iter(VARIABLES.iter().map(|(name, _)| *name));
        listed.sort_unstable();
        parsed.sort_unstable();
        assert_eq!(listed, parsed);
    }

    #[test]
    fn a_row_becomes_plain_text() {
        let row = "| `A`, `B` * | 1 | See [this](x.md#y) (`z`). |";
        let [a, b] = &Setting::of_row("", row)[..] else { panic!("not two") };
        assert_eq!((&*a.name, a.must_agree, &*b.name, b.must_agree), ("A", false, "B", true));
        assert_eq!(a.description, "See this (z). Default: 1.");
    }
}
