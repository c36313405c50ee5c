//! Users' public ssh keys.

use std::collections::BTreeSet;

use ssh_key::PublicKey;

use crate::note::{Code, Note};
use crate::text::quoted;

const MOST_KEYS: usize = 100;
const MOST_BYTES: usize = 64 << 10;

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

/// Reads GitHub's reply for a user. `None` means that GitHub has no such user.
pub fn from_github(user: &str, reply: Option<&str>) -> Result<Keys, Note> {
    let keys: Keys = key_lines(reply.unwrap_or_default()).filter_map(|line| canonical(line).ok()).collect();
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
    use super::*;
    use crate::fixtures::KEY;

    const EVERY_TYPE: &str = include_str!("../testdata/every-key-type.pub");

    #[test]
    fn every_openssh_key_type_is_kept() {
        let expected: Keys = EVERY_TYPE.lines().map(str::to_owned).collect();
        assert_eq!(expected.len(), 8);
        assert_eq!(parse(&[EVERY_TYPE.to_owned()]).unwrap(), expected);
        assert_eq!(from_github("dev", Some(&format!("<html>\n{EVERY_TYPE}"))).unwrap(), expected);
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
