//! Hosts' names with and without their domain. The API takes only whole names.

use anyhow::Result;
use berth_api::capacity::{Host, Hosts};

use super::Api;

impl Api<'_> {
    /// Lists the hosts only if some name has no domain.
    pub async fn whole_host_names(&self, typed: &[String]) -> Result<Vec<String>> {
        if typed.iter().all(|name| name.contains('.')) {
            return Ok(typed.to_vec());
        }
        Ok(whole_names(typed, &self.hosts(None).await?))
    }
}

pub fn whole_names(typed: &[String], all: &Hosts) -> Vec<String> {
    typed
        .iter()
        .map(|name| whole_name(name, all).to_owned())
        .collect()
}

/// A host may be named without its domain, as `berth hosts` shows it. A name that fits no host, or
/// several, is left for the API to judge.
pub fn whole_name<'a>(typed: &'a str, all: &'a Hosts) -> &'a str {
    let names = all.hosts.iter().map(|host| host.name.as_str());
    let mut matches = names.filter(|name| name.split('.').next() == Some(typed));
    match (matches.next(), matches.next()) {
        (Some(only), None) => only,
        _ => typed,
    }
}

/// The name without its domain, unless that could mean a host in another domain.
pub fn shown_name<'a>(name: &'a str, all: &Hosts) -> &'a str {
    let Some((first, domain)) = name.split_once('.') else {
        return name;
    };
    let is_shared = |other: &Host| other.name.starts_with(first) && !other.name.ends_with(domain);
    if all.hosts.iter().any(is_shared) {
        name
    } else {
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_means_the_only_host_that_has_it() {
        let mut all: Hosts =
            serde_json::from_str(include_str!("../../testdata/hosts.json")).unwrap();
        let named = |name: &str| Host {
            name: name.to_owned(),
            ..all.hosts[0].clone()
        };
        all.hosts = ["ip-1.east", "ip-10.west", "ip-2.east", "ip-2.west"]
            .map(named)
            .into();
        let typed = ["ip-1", "ip-10", "ip-2", "ip-2.west", "ip"].map(str::to_owned);
        assert_eq!(
            whole_names(&typed, &all),
            ["ip-1.east", "ip-10.west", "ip-2", "ip-2.west", "ip"]
        );
    }
}
