//! `--help` of every subcommand still offers what a release's did.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use berth_lab::{Version, command};
use tokio::process::Command;

use crate::{assert_no_breaks, assert_reports, for_each_release};

/// The help text of each command, by a name such as `berth disk list`.
type Pages = BTreeMap<String, String>;

async fn pages(version: &Version) -> Result<Pages> {
    let berth = version.binary("berth").await?;
    let mut pages = Pages::new();
    let mut pending = vec!["berth".to_owned()];
    while let Some(name) = pending.pop() {
        let page = command::output(
            Command::new(&berth)
                .env_clear()
                .args(name.split(' ').skip(1))
                .arg("--help"),
        )
        .await?;
        let subcommands = entries(&page)
            .into_iter()
            .filter(|entry| entry.heading == "Commands" && entry.term != "help");
        pending.extend(subcommands.map(|entry| format!("{name} {}", entry.term)));
        pages.insert(name, page);
    }
    Ok(pages)
}

/// A subcommand, an argument or an option.
struct Entry<'a> {
    heading: &'a str,
    /// Such as `-o, --output <FORMAT>`.
    term: &'a str,
    /// On one line.
    description: String,
}

fn entries(page: &str) -> Vec<Entry<'_>> {
    /// An option without a short form is indented furthest. A description that runs on is indented
    /// further still.
    const DEEPEST_TERM: usize = 6;

    let mut entries: Vec<Entry> = Vec::new();
    let mut heading = None;
    for line in page.lines().filter(|line| !line.trim().is_empty()) {
        let text = line.trim();
        let indent = line.len() - line.trim_start().len();
        if indent == 0 {
            heading = text
                .strip_suffix(':')
                .filter(|heading| !heading.starts_with("Example"));
        } else if let Some(heading) = heading {
            if indent <= DEEPEST_TERM {
                let (term, description) = text.split_once("  ").unwrap_or((text, ""));
                entries.push(Entry {
                    heading,
                    term,
                    description: description.to_owned(),
                });
            } else if let Some(entry) = entries.last_mut() {
                entry.description += &format!(" {text}");
            }
        }
    }
    entries
}

impl Entry<'_> {
    /// The text of a note such as `[default: 8]`.
    fn note(&self, label: &str) -> Option<&str> {
        let (_, rest) = self.description.split_once(&format!("[{label}: "))?;
        rest.split(']').next()
    }
}

/// What a script may rely on. Descriptions and the names of values are free to change.
fn offers(page: &str) -> BTreeSet<String> {
    let mut offers = BTreeSet::new();
    let mut position = 0;
    for entry in entries(page) {
        let names: Vec<String> = if entry.heading == "Commands" {
            vec![format!("subcommand {}", entry.term)]
        } else if entry.term.starts_with('-') {
            let flags = entry
                .term
                .split([',', ' '])
                .filter(|word| word.starts_with('-'));
            let value = if entry.term.contains('<') {
                " VALUE"
            } else {
                ""
            };
            flags.map(|flag| format!("{flag}{value}")).collect()
        } else {
            position += 1;
            vec![format!("argument {position}")]
        };
        for name in names {
            let values = entry
                .note("possible values")
                .into_iter()
                .flat_map(|values| values.split(", "));
            offers.extend(values.map(|value| format!("{name} with the value {value}")));
            offers.extend(
                entry
                    .note("default")
                    .map(|default| format!("{name} with the default {default}")),
            );
            offers.extend(
                entry
                    .note("env")
                    .map(|variable| format!("{name} from the variable {variable}")),
            );
            offers.extend(
                entry
                    .term
                    .ends_with("...")
                    .then(|| format!("{name} repeated")),
            );
            offers.insert(name);
        }
    }
    offers
}

/// What the usage line does not put in square brackets.
fn requirements(page: &str) -> BTreeSet<String> {
    let usage = page
        .lines()
        .find_map(|line| line.strip_prefix("Usage: "))
        .unwrap();
    let mut requirements = BTreeSet::new();
    let mut words = usage.split(' ');
    let mut position = 0;
    while let Some(word) = words.next() {
        if word == "--" {
            requirements.insert("-- before the last argument".to_owned());
        } else if word.starts_with("--") {
            requirements.insert(word.to_owned());
            words.next();
        } else if word.starts_with('<') && !word.ends_with(']') {
            position += 1;
            requirements.insert(format!("argument {position}"));
        }
    }
    requirements
}

fn breaks(old: &Pages, new: &Pages) -> Vec<String> {
    let mut breaks = Vec::new();
    for (name, old_page) in old {
        let Some(new_page) = new.get(name) else {
            breaks.push(format!("{name} is gone"));
            continue;
        };
        breaks.extend(
            offers(old_page)
                .difference(&offers(new_page))
                .map(|lost| format!("{name} lost {lost}")),
        );
        let added = &requirements(new_page) - &requirements(old_page);
        breaks.extend(
            added
                .iter()
                .map(|added| format!("{name} now requires {added}")),
        );
    }
    breaks
}

#[tokio::test]
async fn every_command_still_offers_what_it_did() -> Result<()> {
    assert_no_breaks(pages, breaks).await
}

#[tokio::test]
async fn each_kind_of_break_is_reported_and_an_addition_is_not() -> Result<()> {
    for_each_release(async |release| {
        let old = pages(release).await?;
        let after_edit = |name: &str, from: &str, to: &str| {
            assert!(old[name].contains(from), "{name} does not say {from}");
            let mut new = old.clone();
            new.insert(name.to_owned(), old[name].replace(from, to));
            breaks(&old, &new)
        };
        for (name, from, to, expected) in [
            (
                "berth",
                "  cancel ",
                "  stop ",
                "berth lost subcommand cancel",
            ),
            ("berth reserve", "--no-wait", "--detach", "lost --no-wait"),
            (
                "berth reserve",
                "--dry-run ",
                "--dry-run <HOW> ",
                "lost --dry-run",
            ),
            ("berth reserve", "-e, --env", "    --env", "lost -e VALUE"),
            (
                "berth reserve",
                "[default: 8]",
                "[default: 4]",
                "lost --hours VALUE with the default 8",
            ),
            (
                "berth reserve",
                "required, off",
                "required",
                "lost --efa VALUE with the value off",
            ),
            (
                "berth reserve",
                "[OPTIONS]",
                "[OPTIONS] --name <NAME>",
                "now requires --name",
            ),
            (
                "berth disk list",
                "BERTH_STACK",
                "STACK",
                "lost --stack VALUE from the variable BERTH_STACK",
            ),
            ("berth disk clone", "\n  <NAME>", "\n", "lost argument 2"),
            (
                "berth plan",
                "<REQUESTS>...",
                "<REQUESTS>",
                "lost argument 1 repeated",
            ),
            ("berth cancel", "[ID]", "<ID>", "now requires argument 1"),
        ] {
            assert_reports(&after_edit(name, from, to), expected);
        }
        let mut without_clone = old.clone();
        without_clone.remove("berth disk clone");
        assert_reports(&breaks(&old, &without_clone), "berth disk clone is gone");

        assert_eq!(
            after_edit(
                "berth reserve",
                "Options:\n",
                "Options:\n      --new <N>  Something new\n"
            ),
            [""; 0]
        );
        assert_eq!(
            after_edit("berth reserve", "required, off", "required, off, new"),
            [""; 0]
        );
        Ok(())
    })
    .await
}
