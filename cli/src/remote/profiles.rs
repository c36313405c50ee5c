//! What berth adds to the user's AWS profiles, in memory, so that they work and always give the
//! same owner.
//!
//! A role's session name is part of the owner's id. Where a profile names none, the SDK makes up a
//! new one in every process, and each `berth` command would be someone else.

use aws_config::profile::{Profile, ProfileSet};

/// A profile with any of these has credentials of its own.
const CREDENTIAL_KEYS: [&str; 6] = [
    "role_arn",
    "aws_access_key_id",
    "credential_process",
    "sso_session",
    "sso_start_url",
    "login_session",
];
const LOGIN_PROFILE: &str = "berth-aws-login";
const OWN_KEYS_PROFILE: &str = "berth-own-keys";
const WEB_IDENTITY_PROFILE: &str = "berth-web-identity";
/// Longer than any real chain of roles. A cycle is left for the SDK to report.
const LONGEST_CHAIN: usize = 16;

/// A role that the environment names, without a session name.
pub struct WebIdentity {
    pub role_arn: String,
    pub token_file: String,
}

/// How the selected profile gets its credentials.
pub struct SignIn {
    /// The user's choice.
    pub selected: String,
    /// The profile that the SDK loads for that choice.
    pub profile: String,
    /// Sections of a config file, to be read after the user's own.
    pub additions: String,
    /// The profile assumes a role without setting a session name.
    pub lacks_session_name: bool,
    /// The session name of a role further back in the chain.
    pub inherited_name: Option<String>,
    /// The profile with the user's own credentials, from which the role is assumed.
    pub source: Option<String>,
    /// A profile in the chain needs an MFA code, which the SDK cannot prompt for.
    pub asks_for_mfa: bool,
}

impl SignIn {
    pub fn of(profiles: &ProfileSet, web_identity: Option<WebIdentity>) -> Self {
        let selected = profiles.selected_profile();
        let source_of = |profile: &&Profile| {
            let name = profile.get("role_arn").and(profile.get("source_profile"))?;
            profiles
                .get_profile(name)
                .filter(|source| source.name() != profile.name())
        };
        let chain: Vec<_> = std::iter::successors(profiles.get_profile(selected), source_of)
            .take(LONGEST_CHAIN)
            .collect();
        let has = |key| profiles.get(key).is_some();
        let mut sign_in = Self {
            selected: selected.to_owned(),
            profile: selected.to_owned(),
            additions: String::new(),
            lacks_session_name: has("role_arn") && !has("role_session_name"),
            source: chain
                .last()
                .filter(|last| last.get("role_arn").is_none())
                .map(|last| last.name().to_owned()),
            inherited_name: chain
                .iter()
                .find_map(|profile| profile.get("role_session_name"))
                .map(str::to_owned),
            asks_for_mfa: chain
                .iter()
                .any(|profile| profile.get("mfa_serial").is_some()),
        };
        if let [before @ .., last] = chain.as_slice()
            && last.get("login_session").is_some()
            && last.get("role_arn").is_none()
        {
            sign_in.use_aws_cli(last.name(), before.last().map(|role| role.name()));
        }
        if let Some(last) = chain
            .last()
            .filter(|last| last.get("source_profile") == Some(last.name()))
        {
            sign_in.use_keys_alone(last);
        }
        if let Some(WebIdentity {
            role_arn,
            token_file,
        }) = web_identity.filter(|_| !CREDENTIAL_KEYS.into_iter().any(has))
        {
            sign_in.additions = section(WEB_IDENTITY_PROFILE, "role_arn", &role_arn)
                + &section(WEB_IDENTITY_PROFILE, "web_identity_token_file", &token_file);
            (sign_in.profile, sign_in.source, sign_in.lacks_session_name) =
                (WEB_IDENTITY_PROFILE.to_owned(), None, true);
        }
        sign_in
    }

    /// The AWS CLI, which made the session of `aws login`, also renews it. The SDK's own support
    /// for that needs another service client and a second stack of cryptography.
    fn use_aws_cli(&mut self, login: &str, role: Option<&str>) {
        // The SDK ignores a profile whose name has a character that a shell would obey.
        let command =
            format!("aws configure export-credentials --format process --profile {login}");
        self.additions += &section(LOGIN_PROFILE, "credential_process", &command);
        self.source = Some(LOGIN_PROFILE.to_owned());
        match role {
            Some(role) => self.additions += &section(role, "source_profile", LOGIN_PROFILE),
            None => self.profile = LOGIN_PROFILE.to_owned(),
        }
    }

    /// A profile can be its own source. The SDK then gives only the role's credentials for it.
    fn use_keys_alone(&mut self, profile: &Profile) {
        for key in [
            "aws_access_key_id",
            "aws_secret_access_key",
            "aws_session_token",
        ] {
            self.additions.extend(
                profile
                    .get(key)
                    .map(|value| section(OWN_KEYS_PROFILE, key, value)),
            );
        }
        self.source = profile
            .get("aws_access_key_id")
            .map(|_| OWN_KEYS_PROFILE.to_owned());
    }

    pub fn is_by_web_identity(&self) -> bool {
        self.profile == WEB_IDENTITY_PROFILE
    }

    pub fn name_session(&mut self, name: &str) {
        self.additions += &section(&self.profile, "role_session_name", name);
    }
}

fn section(profile: &str, key: &str, value: &str) -> String {
    format!("[profile {profile}]\n{key} = {value}\n")
}
