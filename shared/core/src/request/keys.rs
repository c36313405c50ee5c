//! Users' public ssh keys.

use std::collections::BTreeSet;

use ssh_key::PublicKey;
use ssh_key::public::{KeyData, RsaPublicKey};

use crate::facts::{Few, KeyError, Refusal, UnusableKey, Warning};

const MOST_KEYS: usize = 100;
const MOST_BYTES: usize = 64 << 10;
/// OpenSSH's own limit.
const FEWEST_RSA_BITS: usize = 1024;
/// Post-quantum types, which the parser reads only as opaque bytes.
const ML_DSA_PREFIX: &str = "ssh-mldsa";

/// Keys as `TYPE BASE64`. They are written anew from the parsed key, so no option or comment
/// reaches sshd.
pub type Keys = BTreeSet<String>;

/// Who may log in. Only a job may have neither part.
#[derive(Clone, Debug, Default)]
pub struct Logins {
    pub keys: Keys,
    pub github_user: Option<String>,
}

/// What came of asking GitHub for a user's keys.
#[derive(Clone, Debug, Default)]
pub enum GitHubReply {
    /// No user was named, or this is a plan, which fetches nothing.
    #[default]
    NotAsked,
    Keys(String),
    NoSuchUser,
    /// In several deliveries of the message, so that its sender must now get an answer.
    Unreachable,
}

impl Logins {
    /// The keys that were given, and those of the GitHub user.
    pub(crate) fn all_keys(&self, github: &GitHubReply) -> Result<Keys, Refusal> {
        let user = self.github_user.clone().unwrap_or_default();
        let mut fetched: Keys = match github {
            GitHubReply::NotAsked => return Ok(self.keys.clone()),
            GitHubReply::NoSuchUser => return Err(KeyError::NoSuchGitHubUser { user }.into()),
            GitHubReply::Unreachable => return Err(KeyError::GitHubUnreachable.into()),
            GitHubReply::Keys(text) => key_lines(text)
                .filter_map(|line| canonical(line).ok())
                .collect(),
        };
        fetched.retain(|key| why_unusable(key).is_none());
        if fetched.is_empty() {
            return Err(KeyError::NoGitHubKeys { user }.into());
        }
        joined(self.keys.clone(), fetched)
    }
}

/// Reads a request's keys. An item may hold several lines, as an `authorized_keys` file does.
pub(super) fn parse(items: &[String]) -> Result<Keys, Refusal> {
    if items.iter().any(|item| is_private_key(item)) {
        return Err(KeyError::PrivateKey.into());
    }
    let mut keys = Keys::new();
    for (line, number) in items.iter().flat_map(|item| key_lines(item)).zip(1..) {
        let key = canonical(line).map_err(|error| KeyError::Unparsable {
            number,
            cause: error.to_string(),
        })?;
        keys.insert(key);
        check_size(&keys)?;
    }
    Ok(keys)
}

/// Whether the text holds a private key in OpenSSH's, OpenSSL's or PuTTY's form.
pub fn is_private_key(text: &str) -> bool {
    text.contains("PRIVATE KEY") || text.contains("PuTTY-User-Key-File")
}

/// Refuses keys of which sshd would accept none. One bad key among others is no reason to refuse a
/// request, since clients send every key that their user has.
pub(super) fn check_any_usable(keys: &Keys) -> Result<(), Refusal> {
    if keys.iter().any(|key| why_unusable(key).is_none()) {
        return Ok(());
    }
    Err(KeyError::NoneUsable {
        keys: unusable(keys),
    }
    .into())
}

/// The warning for keys that sshd will ignore.
pub(super) fn warning(keys: &Keys) -> Option<Warning> {
    let keys = unusable(keys);
    (!keys.is_empty()).then_some(Warning::UnusableKeys { keys })
}

fn unusable(keys: &Keys) -> Few<UnusableKey> {
    keys.iter().filter_map(|key| why_unusable(key)).collect()
}

/// Why no sshd would accept this key.
fn why_unusable(key: &str) -> Option<UnusableKey> {
    let key = PublicKey::from_openssh(key).ok()?;
    let algorithm = key.algorithm();
    match key.key_data() {
        KeyData::Rsa(rsa) if modulus_bits(rsa) < FEWEST_RSA_BITS => Some(UnusableKey::ShortRsa {
            bits: modulus_bits(rsa),
            fewest: FEWEST_RSA_BITS,
        }),
        KeyData::Certificate(_) => Some(UnusableKey::Certificate),
        KeyData::Other(_) if !algorithm.as_str().starts_with(ML_DSA_PREFIX) => {
            Some(UnusableKey::UnknownType {
                name: algorithm.as_str().to_owned(),
            })
        }
        _ => None,
    }
}

/// Not `key_size`, which counts whole bytes.
fn modulus_bits(key: &RsaPublicKey) -> usize {
    let bytes = key.n().as_bytes();
    bytes
        .first()
        .map_or(0, |first| bytes.len() * 8 - first.leading_zeros() as usize)
}

/// Both sets, if they stay within the limits.
pub(crate) fn joined(mut keys: Keys, more: Keys) -> Result<Keys, Refusal> {
    keys.extend(more);
    check_size(&keys)?;
    Ok(keys)
}

fn check_size(keys: &Keys) -> Result<(), KeyError> {
    if keys.len() > MOST_KEYS || keys.iter().map(String::len).sum::<usize>() > MOST_BYTES {
        return Err(KeyError::TooMany {
            most: MOST_KEYS,
            most_kib: MOST_BYTES >> 10,
        });
    }
    Ok(())
}

fn key_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text
        .lines()
        .map(|line| line.trim_start_matches('\u{feff}').trim());
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn canonical(line: &str) -> Result<String, ssh_key::Error> {
    PublicKey::from_openssh(
        &line
            .split_whitespace()
            .take(2)
            .collect::<Vec<_>>()
            .join(" "),
    )?
    .to_openssh()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use ssh_key::Mpint;

    use super::*;
    use crate::facts::{Code, Note};
    use crate::fixtures::{KEY, World};

    const MADE_UP_KEY: &str = "x@y.z AAAABXhAeS56AAAABGtleXM=";
    const EVERY_TYPE: &str = include_str!("../../testdata/every-key-type.pub");

    fn from_github(user: &str, text: Option<&str>) -> Result<Keys, Note> {
        let logins = Logins {
            keys: Keys::new(),
            github_user: Some(user.into()),
        };
        let reply = text.map_or(GitHubReply::NoSuchUser, |text| {
            GitHubReply::Keys(text.into())
        });
        logins.all_keys(&reply).map_err(|refusal| refusal.note())
    }

    #[test]
    fn every_openssh_key_type_is_kept() {
        let expected: Keys = EVERY_TYPE.lines().map(str::to_owned).collect();
        assert_eq!(expected.len(), 8);
        assert_eq!(parse(&[EVERY_TYPE.to_owned()]).unwrap(), expected);
        assert_eq!(
            from_github("dev", Some(&format!("<html>\n{EVERY_TYPE}"))).unwrap(),
            expected
        );
    }

    fn rsa(bits: usize) -> String {
        let mut modulus = vec![0xff; bits.div_ceil(8)];
        modulus[0] >>= modulus.len() * 8 - bits;
        let key = RsaPublicKey::new(
            Mpint::from_bytes(&[1, 0, 1]).unwrap(),
            Mpint::from_bytes(&modulus).unwrap(),
        );
        PublicKey::from(KeyData::Rsa(key.unwrap()))
            .to_openssh()
            .unwrap()
    }

    #[test]
    fn only_keys_that_no_sshd_accepts_are_unusable() {
        for key in EVERY_TYPE
            .lines()
            .map(str::to_owned)
            .chain([rsa(1024), rsa(16_384)])
        {
            assert_eq!(why_unusable(&key), None, "{key}");
        }
        for bits in [64, 1023] {
            assert_eq!(
                why_unusable(&rsa(bits)),
                Some(UnusableKey::ShortRsa { bits, fewest: 1024 })
            );
        }
        assert_eq!(
            why_unusable(MADE_UP_KEY),
            Some(UnusableKey::UnknownType {
                name: "x@y.z".into()
            })
        );
        assert_eq!(
            from_github("dev", Some(&rsa(64))).unwrap_err().code,
            Code::NoKeys
        );
    }

    #[test]
    fn an_unusable_key_is_refused_alone_and_warned_of_beside_a_good_one() {
        let mut world = World::h100(1, "");
        let refusal = world
            .try_request(json!({"ssh_public_keys": [MADE_UP_KEY, rsa(64)]}))
            .unwrap_err();
        assert!(
            refusal.code == Code::InvalidRequest && refusal.message.contains("accepts none"),
            "{refusal}"
        );
        let record = world.request(json!({"ssh_public_keys": [KEY, rsa(64)]}));
        assert!(record.notices[0].message.contains("has 64 bits"));
    }

    #[test]
    fn comments_are_dropped_and_options_refused() {
        assert_eq!(
            parse(&[format!(" {KEY}\tme@laptop $(id)\r\n")]).unwrap(),
            Keys::from([KEY.to_owned()])
        );
        assert!(
            parse(&[format!("{KEY}\ncommand=\"id\" {KEY}")])
                .unwrap_err()
                .to_string()
                .contains("Key 2 of")
        );
    }

    #[test]
    fn a_private_key_is_named_but_not_repeated() {
        let note = parse(&["-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0".to_owned()])
            .unwrap_err()
            .note();
        assert!(note.message.contains("private key") && !note.message.contains("c2VjcmV0"));
    }

    #[test]
    fn a_github_user_without_keys_is_told_apart_from_no_user() {
        assert!(
            from_github("dev", None)
                .unwrap_err()
                .message
                .contains("no user")
        );
        assert!(
            from_github("dev", Some(""))
                .unwrap_err()
                .message
                .contains("no ssh keys")
        );
    }
}
