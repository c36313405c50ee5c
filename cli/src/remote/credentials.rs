//! Finding the user's AWS credentials.

use std::io::Write;
use std::{env, fs};

use anyhow::Result;
use aws_config::{Region, SdkConfig};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};
use berth_core::identity::is_generated_session;
use jiff::Timestamp;

use super::account::Account;
use super::profiles::{SignIn, WebIdentity};
use crate::config::{self, Config};

const DEFAULT_REMEDY: &str =
    "Sign in, as with `aws login` or `aws sso login`, or choose a profile with --profile";

/// The account as the SDK finds it, but under a session name that stays the same from one command
/// to the next.
pub(super) async fn load(config: &Config) -> Result<Account> {
    let usual = usual_config(config).await;
    let selected = config.profile.clone().map(Into::into);
    let profiles = aws_config::profile::load(
        &Fs::real(),
        &Env::real(),
        &EnvConfigFiles::default(),
        selected,
    )
    .await;
    // A file that does not parse is for the SDK to report.
    let (Ok(profiles), false) = (profiles, are_in_environment()) else {
        return Account::new(usual, DEFAULT_REMEDY);
    };

    let mut sign_in = SignIn::of(&profiles, web_identity());
    let remedy = remedy(&sign_in);
    let mut has_temporary_name = false;
    if sign_in.lacks_session_name {
        let name = match own_name(&usual, &sign_in, &remedy).await? {
            Some(name) => name,
            // Reads need no stable name, so a read-only home folder blocks only new reservations.
            None => name_of_this_machine()
                .inspect_err(|_| has_temporary_name = true)
                .unwrap_or_else(|_| new_name()),
        };
        sign_in.name_session(&name);
    }
    let sdk = match sign_in.additions.as_str() {
        "" => usual,
        additions => with_profile(&usual, &sign_in.profile, additions).await,
    };
    let mut account = Account::new(sdk, &remedy)?;
    account.has_temporary_name = has_temporary_name;
    Ok(account)
}

fn remedy(sign_in: &SignIn) -> String {
    let profile = &sign_in.selected;
    if sign_in.asks_for_mfa {
        format!(
            "berth cannot ask for an MFA code, so let the AWS CLI do it: use a second profile \
             with `credential_process = aws configure export-credentials --profile {profile}`"
        )
    } else if sign_in.is_by_web_identity() {
        "Check AWS_ROLE_ARN, and the file that AWS_WEB_IDENTITY_TOKEN_FILE names".to_owned()
    } else {
        format!("{DEFAULT_REMEDY}. The profile in use is {profile}")
    }
}

/// Whether keys in the environment keep a profile from being used, as they do in every AWS SDK.
pub(super) fn are_in_environment() -> bool {
    variable("AWS_ACCESS_KEY_ID").is_some()
}

async fn usual_config(config: &Config) -> SdkConfig {
    let mut loader = berth_aws::config_loader();
    if let Some(profile) = &config.profile {
        loader = loader.profile_name(profile);
    }
    let of_url = || {
        config
            .url
            .as_deref()?
            .split_once(".lambda-url.")?
            .1
            .split('.')
            .next()
    };
    if let Some(region) = of_url().or(config.region.as_deref()) {
        loader = loader.region(Region::new(region.to_owned()));
    }
    loader.load().await
}

/// The same region and endpoints, with the credentials of this profile.
async fn with_profile(usual: &SdkConfig, profile: &str, additions: &str) -> SdkConfig {
    let files = EnvConfigFiles::builder()
        .include_default_config_file(true)
        .include_default_credentials_file(true);
    let files = files
        .with_contents(EnvConfigFileKind::Config, additions)
        .build();
    let loader = berth_aws::config_loader()
        .profile_files(files)
        .profile_name(profile)
        .region(usual.region().cloned());
    let mut config = usual.to_builder();
    config.set_credentials_provider(loader.load().await.credentials_provider());
    config.build()
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn web_identity() -> Option<WebIdentity> {
    let identity = WebIdentity {
        role_arn: variable("AWS_ROLE_ARN")?,
        token_file: variable("AWS_WEB_IDENTITY_TOKEN_FILE")?,
    };
    variable("AWS_ROLE_SESSION_NAME")
        .is_none()
        .then_some(identity)
}

/// The user's own name with AWS, which is the same on every machine, and is what a role that
/// enforces its session names usually demands. A workload has no such name.
async fn own_name(usual: &SdkConfig, sign_in: &SignIn, remedy: &str) -> Result<Option<String>> {
    let (None, Some(source)) = (&sign_in.inherited_name, &sign_in.source) else {
        return Ok(sign_in.inherited_name.clone());
    };
    let arn = Account::new(
        with_profile(usual, source, &sign_in.additions).await,
        remedy,
    )?
    .arn()
    .await?;
    let name = arn.rsplit(['/', ':']).next().unwrap_or_default();
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_+=,.@-".contains(c));
    Ok((is_plain && !is_generated_session(name)).then(|| name.to_owned()))
}

/// The name ends in a timestamp, as the SDK's names do, so the server still warns that the name is
/// generated.
fn new_name() -> String {
    format!("berth-session-{}", Timestamp::now().as_nanosecond())
}

fn name_of_this_machine() -> Result<String> {
    let folder = config::state()?;
    let path = folder.join("session-name");
    if !path.exists() {
        fs::create_dir_all(&folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(new_name().as_bytes())?;
        // If another command wrote the file first, that command's name is used.
        drop(draft.persist_noclobber(&path));
    }
    Ok(fs::read_to_string(&path)?.trim().to_owned())
}
