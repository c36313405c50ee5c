//! Refusals about ssh keys.

use crate::explain::lists::joined;
use crate::facts::{Code, Few, KeyError, UnusableKey};
use crate::text::quoted;

pub(super) fn explain(error: &KeyError) -> (Code, String) {
    match error {
        KeyError::NoneGiven => (
            Code::NoKeys,
            "Nobody could log in. Give ssh_public_keys, github_user or both.".to_owned(),
        ),
        KeyError::PrivateKey => (
            Code::InvalidRequest,
            "ssh_public_keys holds a private key. Send the .pub file's line instead, and replace \
             this key: it has left your machine."
                .to_owned(),
        ),
        KeyError::Unparsable { number, cause } => (
            Code::InvalidRequest,
            format!(
                "Key {number} of ssh_public_keys is not an OpenSSH public key ({cause}). Give the \
                 whole line of a .pub file, such as \"ssh-ed25519 AAAA...\", without options."
            ),
        ),
        KeyError::NoneUsable { keys } => (
            Code::InvalidRequest,
            format!(
                "Nobody could log in, because sshd accepts none of ssh_public_keys: {}. Make a \
                 key with `ssh-keygen -t ed25519`.",
                unusable_keys(keys)
            ),
        ),
        KeyError::TooMany { most, most_kib } => (
            Code::OverLimit,
            format!(
                "A reservation holds at most {most} ssh keys and {most_kib} KiB of them. Send \
                 fewer."
            ),
        ),
        KeyError::BadGitHubLogin { user } => (
            Code::InvalidRequest,
            format!(
                "github_user {} is not a GitHub login. Give the bare name, without @.",
                quoted(user)
            ),
        ),
        KeyError::NoSuchGitHubUser { user } => (
            Code::NoKeys,
            format!(
                "GitHub has no user {}. Fix the name, or give ssh_public_keys.",
                quoted(user)
            ),
        ),
        KeyError::NoGitHubKeys { user } => (
            Code::NoKeys,
            format!(
                "GitHub user {} has no ssh keys. Add one on GitHub, or give ssh_public_keys.",
                quoted(user)
            ),
        ),
        KeyError::GitHubUnreachable => (
            Code::NoKeys,
            "GitHub could not be reached for the keys, in several tries. Send a new request, with \
             ssh_public_keys."
                .to_owned(),
        ),
    }
}

pub(in crate::explain) fn unusable_keys(keys: &Few<UnusableKey>) -> String {
    joined(keys, "; ", |key| match key {
        UnusableKey::ShortRsa { bits, fewest } => {
            format!("an RSA key has {bits} bits, and needs at least {fewest}")
        }
        UnusableKey::Certificate => "a certificate is not a key".to_owned(),
        UnusableKey::UnknownType { name } => format!("{} is not an OpenSSH key type", quoted(name)),
    })
}
