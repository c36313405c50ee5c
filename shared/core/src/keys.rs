//! Users' public ssh keys.

use std::collections::BTreeSet;

use ssh_key::PublicKey;
use ssh_key::public::{KeyData, RsaPublicKey};

use crate::note::{Code, Note};
use crate::text::{first_few, quoted};

const MOST_KEYS: usize = 100;
const MOST_BYTES: usize = 64 << 10;
/// OpenSSH's own limit.
const FEWEST_RSA_BITS: usize = 1024;
/// Post-quantum types, which the parser reads only as opaque bytes.
const ML_DSA_PREFIX: &str = "ssh-mldsa";

/// Keys as `TYPE BASE64`. They are written anew from the parsed key, so no option or comment reaches sshd.
pub type Keys = BTreeSet<String>;

/// Reads a request's keys. An item may hold several lines, as an `authorized_keys` file does.
pub(crate) fn parse(items: &[String]) -> Result<Keys, Note> {
    if items.iter().any(|item| item.contains("PRIVATE KEY") || item.contains("PuTTY-User-Key-File")) {
        return Err(Code::InvalidRequest.says(
            "ssh_public_keys holds a private key. Send the .pub file's line instead, and replace this key: \
             it has left your machine.",
        ));
    }
    let mut keys = Keys::new();
    for (line, n) in items.iter().flat_map(|item| key_lines(item)).zip(1..) {
        keys.insert(canonical(line).map_err(|error| {
            Code::InvalidRequest.says(format!(
                "Key {n} of ssh_public_keys is not an OpenSSH public key ({error}). Give the whole line of a .pub \
                 file, such as \"ssh-ed25519 AAAA...\", without options."
            ))
        })?);
        check_size(&keys)?;
    }
    Ok(keys)
}

/// Refuses keys of which sshd would accept none. One bad key among others is no reason to refuse a request, since
/// clients send every key that their user has.
pub(crate) fn check_any_usable(keys: &Keys) -> Result<(), Note> {
    let faults: Option<Vec<_>> = keys.iter().map(|key| why_unusable(key)).collect();
    let Some(faults) = faults else { return Ok(()) };
    Err(Code::InvalidRequest.says(format!(
        "Nobody could log in, because sshd accepts none of ssh_public_keys: {}. \
         Make a key with `ssh-keygen -t ed25519`.",
        first_few(faults, "; ")
    )))
}

/// The warning for keys that sshd will ignore.
pub(crate) fn warning(keys: &Keys) -> Option<Note> {
    let faults: Vec<_> = keys.iter().filter_map(|key| why_unusable(key)).collect();
    if faults.is_empty() {
        return None;
    }
    let faults = first_few(faults, "; ");
    Some(
        Code::IgnoredField
            .says(format!("sshd will ignore some of ssh_public_keys: {faults}. Log in with another key.")),
    )
}

/// Why no sshd would accept this key.
fn why_unusable(key: &str) -> Option<String> {
    let key = PublicKey::from_openssh(key).ok()?;
    let algorithm = key.algorithm();
    match key.key_data() {
        KeyData::Rsa(rsa) if modulus_bits(rsa) < FEWEST_RSA_BITS => {
            Some(format!("an RSA key has {} bits, and needs at least {FEWEST_RSA_BITS}", modulus_bits(rsa)))
        }
        KeyData::Certificate(_) => Some("a certificate is not a key".to_owned()),
        KeyData::Other(_) if !algorithm.as_str().starts_with(ML_DSA_PREFIX) => {
            Some(format!("{} is not an OpenSSH key type", quoted(algorithm.as_str())))
        }
        _ => None,
    }
}

/// Not `key_size`, which counts whole bytes.
fn modulus_bits(key: &RsaPublicKey) -> usize {
    let bytes = key.n().as_bytes();
    bytes.first().map_or(0, |first| bytes.len() * 8 - first.leading_zeros() as usize)
}

/// Reads GitHub's reply for a user. `None` means that GitHub has no such user.
pub fn from_github(user: &str, reply: Option<&str>) -> Result<Keys, Note> {
    let mut keys: Keys = key_lines(reply.unwrap_or_default()).filter_map(|line| canonical(line).ok()).collect();
    keys.retain(|key| why_unusable(key).is_none());
    let user = quoted(user);
    match reply {
        None => Err(Code::NoKeys.says(format!("GitHub has no user {user}. Mend the name, or give ssh_public_keys."))),
        Some(_) if keys.is_empty() => Err(Code::NoKeys
            .says(format!("GitHub user {user} has no ssh keys. Add one on GitHub, or give ssh_public_keys."))),
        Some(_) => Ok(keys),
    }
}

/// The refusal for a message whose keys GitHub has not given in several deliveries.
pub fn github_is_down() -> Note {
    Code::NoKeys
        .says("GitHub could not be reached for the keys, in several tries. Send a new request, with ssh_public_keys.")
}

/// Both sets, if they stay within the limits.
pub fn joined(mut keys: Keys, more: Keys) -> Result<Keys, Note> {
    keys.extend(more);
    check_size(&keys).map(|()| keys)
}

fn check_size(keys: &Keys) -> Result<(), Note> {
    if keys.len() > MOST_KEYS || keys.iter().map(String::len).sum::<usize>() > MOST_BYTES {
        let kib = MOST_BYTES >> 10;
        return Err(Code::OverLimit
            .says(format!("A reservation holds at most {MOST_KEYS} ssh keys and {kib} KiB of them. Send fewer.")));
    }
    Ok(())
}

fn key_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn canonical(line: &str) -> Result<String, ssh_key::Error> {
    PublicKey::from_openssh(&line.split_whitespace().take(2).collect::<Vec<_>>().join(" "))?.to_openssh()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use ssh_key::Mpint;

    use super::*;
    use crate::fixtures::{KEY, World};

    const MADE_UP_KEY: &str = "x@y.z AAAABXhAeS56AAAABGtleXM=";
    const EVERY_TYPE: &str = include_str!("../testdata/every-key-type.pub");

    #[test]
    fn every_openssh_key_type_is_kept() {
        let expected: Keys = EVERY_TYPE.lines().map(str::to_owned).collect();
        assert_eq!(expected.len(), 8);
        assert_eq!(parse(&[EVERY_TYPE.to_owned()]).unwrap(), expected);
        assert_eq!(from_github("dev", Some(&format!("<html>\n{EVERY_TYPE}"))).unwrap(), expected);
    }

    fn rsa(bits: usize) -> String {
        let mut modulus = vec![0xff; bits.div_ceil(8)];
        modulus[0] >>= modulus.len() * 8 - bits;
        let key = RsaPublicKey::new(Mpint::from_bytes(&[1, 0, 1]).unwrap(), Mpint::from_bytes(&modulus).unwrap());
        PublicKey::from(KeyData::Rsa(key.unwrap())).to_openssh().unwrap()
    }

    #[test]
    fn only_keys_that_no_sshd_accepts_are_unusable() {
        for key in EVERY_TYPE.lines().map(str::to_owned).chain([rsa(1024), rsa(16_384)]) {
            assert_eq!(why_unusable(&key), None, "{key}");
        }
        for bits in [64, 1023] {
            assert!(why_unusable(&rsa(bits)).unwrap().contains(&format!("has {bits} bits")));
        }
        assert_eq!(why_unusable(MADE_UP_KEY).unwrap(), "\"x@y.z\" is not an OpenSSH key type");
        assert_eq!(from_github("dev", Some(&rsa(64))).unwrap_err().code, Code::NoKeys);
    }

    #[test]
    fn an_unusable_key_is_refused_alone_and_warned_of_beside_a_good_one() {
        let mut world = World::h100(1, "");
        let refusal = world.try_request(json!({"ssh_public_keys": [MADE_UP_KEY, rsa(64)]})).unwrap_err();
        assert!(refusal.code == Code::InvalidRequest && refusal.message.contains("accepts none"), "{refusal}");
        let record = world.request(json!({"ssh_public_keys": [KEY, rsa(64)]}));
        assert!(record.notices[0].message.contains("has 64 bits"));
    }

    #[test]
    fn comments_are_dropped_and_options_refused() {
        assert_eq!(parse(&[format!(" {KEY}\tme@laptop $(id)\r\n")]).unwrap(), Keys::from([KEY.to_owned()]));
        assert!(parse(&[format!("{KEY}\ncommand=\"id\" {KEY}")]).unwrap_err().message.contains("Key 2 of"));
    }

    #[test]
    fn a_private_key_is_named_but_not_repeated() {
        let note = parse(&["-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0".to_owned()]).unwrap_err();
        assert!(note.message.contains("private key") && !note.message.contains("c2VjcmV0"));
    }

    #[test]
    fn a_github_user_without_keys_is_told_apart_from_no_user() {
        assert!(from_github("dev", None).unwrap_err().message.contains("no user"));
        assert!(from_github("dev", Some("")).unwrap_err().message.contains("no ssh keys"));
    }
}
