//! The user's own settings: flags first, then variables, then the file.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::files;
use crate::values::{self, Hardware};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Installation")]
pub struct Flags {
    /// The name of berth's CloudFormation stack [default: berth]
    #[arg(
        long,
        global = true,
        env = "BERTH_STACK",
        hide_env_values = true,
        value_name = "NAME"
    )]
    stack: Option<String>,
    /// The URL of berth's API, to use without looking it up in the stack
    #[arg(long, global = true, env = "BERTH_URL", hide_env_values = true)]
    url: Option<String>,
    /// The AWS profile to sign in with
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// The AWS region of the stack
    #[arg(long, global = true, value_name = "NAME")]
    region: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub stack: Option<String>,
    pub url: Option<String>,
    pub profile: Option<String>,
    pub region: Option<String>,
    pub ssh: SshSettings,
    pub defaults: Defaults,
    #[serde(skip)]
    pub typed: Typed,
    /// The flags by which a later command, in another environment, finds the same installation.
    #[serde(skip)]
    pub flags: Vec<String>,
}

/// Which settings came from the command line, and not from a variable or the file.
#[derive(Clone, Copy, Default)]
pub struct Typed {
    pub stack: bool,
    pub url: bool,
}

/// What a request has unless its flags say otherwise.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    #[serde(rename = "type", deserialize_with = "hardware")]
    pub hardware: Option<Hardware>,
    #[serde(deserialize_with = "hours")]
    pub hours: Option<f64>,
    pub image: Option<String>,
    /// Not for jobs, which would then all wait for that one disk.
    pub disk: Option<String>,
}

fn hardware<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Hardware>, D::Error> {
    values::hardware(&String::deserialize(deserializer)?)
        .map(Some)
        .map_err(D::Error::custom)
}

fn hours<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    values::hours(&text).map(Some).map_err(D::Error::custom)
}

/// How this user reaches nodes. These never come from the server, since ssh executes them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SshSettings {
    pub identity_file: Option<PathBuf>,
    pub jump_host: Option<String>,
    pub proxy_command: Option<String>,
}

impl Config {
    pub fn load(flags: &Flags) -> Result<Self> {
        let path = folder("XDG_CONFIG_HOME", ".config")?.join("config.toml");
        let file = if path.exists() {
            files::read(&path, files::LARGEST_FILE, Self::parse)?
        } else {
            Self::default()
        };
        let given = |flag: &Option<String>| flag.clone().filter(|value| !value.is_empty());
        let unless_set =
            |variable, value: Option<String>| value.filter(|_| env::var_os(variable).is_none());
        let or_variable = |flag, variable| given(flag).or(given(&env::var(variable).ok()));
        // clap fills a flag that was not typed from its variable.
        let is_typed =
            |flag, variable| given(flag).is_some_and(|value| env::var(variable) != Ok(value));
        let chosen = [
            ("stack", given(&flags.stack)),
            ("url", given(&flags.url)),
            ("profile", or_variable(&flags.profile, "AWS_PROFILE")),
            ("region", or_variable(&flags.region, "AWS_REGION")),
        ];
        Ok(Self {
            typed: Typed {
                stack: is_typed(&flags.stack, "BERTH_STACK"),
                url: is_typed(&flags.url, "BERTH_URL"),
            },
            flags: chosen
                .into_iter()
                .filter_map(|(name, value)| Some(format!("--{name}={}", value?)))
                .collect(),
            // The file's URL belongs to the file's stack, so --stack overrides both. BERTH_URL wins
            // over --stack, since scripts may rely on that.
            url: given(&flags.url).or(file.url.filter(|_| given(&flags.stack).is_none())),
            stack: given(&flags.stack).or(file.stack),
            profile: given(&flags.profile).or(unless_set("AWS_PROFILE", file.profile)),
            region: given(&flags.region).or(unless_set("AWS_REGION", file.region)),
            ssh: file.ssh,
            defaults: file.defaults,
        })
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut config: Self = toml::from_str(&berth_input::text(bytes)?)?;
        let SshSettings {
            identity_file,
            jump_host,
            proxy_command,
        } = &mut config.ssh;
        ensure!(
            jump_host.is_none() || proxy_command.is_none(),
            "give ssh.jump_host or ssh.proxy_command, not both"
        );
        let mut routes = jump_host.iter().chain(proxy_command.iter());
        ensure!(
            !routes.any(|text| text.contains(['\n', '\r'])),
            "write ssh.jump_host or ssh.proxy_command on one line"
        );
        if let Some(rest) = identity_file
            .as_ref()
            .and_then(|path| path.strip_prefix("~").ok())
        {
            *identity_file = Some(home()?.join(rest));
        }
        Ok(config)
    }
}

pub fn home() -> Result<PathBuf> {
    env::home_dir().context("home folder not found. Set HOME.")
}

/// Where berth keeps the files that it writes for ssh.
pub fn state() -> Result<PathBuf> {
    folder("XDG_STATE_HOME", ".local/state")
}

fn folder(variable: &str, in_home: &str) -> Result<PathBuf> {
    let named = env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Ok(named
        .map_or_else(|| home().map(|home| home.join(in_home)), Ok)?
        .join("berth"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manuals_examples_are_read() {
        let blocks = include_str!("../../docs/users/setup.md")
            .split("```toml")
            .skip(1);
        let read =
            |block: &str| Config::parse(block.split("```").next().unwrap().as_bytes()).unwrap();
        let [first, own, last] = &blocks.map(read).collect::<Vec<_>>()[..] else {
            panic!("three examples")
        };
        assert_eq!(own.defaults.hardware, Some(("h100".into(), Some(8))));
        assert_eq!(
            first.ssh.identity_file,
            Some(home().unwrap().join(".ssh/work"))
        );
        assert!(
            last.ssh
                .proxy_command
                .as_ref()
                .unwrap()
                .contains("portNumber=%p --target")
        );
    }
}
