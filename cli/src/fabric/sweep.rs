//! Which pairs a sweep tests, and which hosts their results point to.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::capacity::Host;
use berth_core::fleet::catalogue::ec2_name;

use super::Run;

/// A pair under this part of the best pair of its kind is slow.
const SLOW: f64 = 0.8;

pub type Pair = [String; 2];

/// Given an instance type, the API lists every host of that type's model.
pub fn is_of_type(host: &Host, typed: &str) -> bool {
    let typed: String = typed.to_lowercase().split_whitespace().collect();
    let name = ec2_name(&typed);
    let model = name.split_once("-mig-").map_or(name, |(model, _)| model);
    host.gpu_type == model || ec2_name(&host.instance_type) == name
}

/// The idle hosts that have EFA, in sets that can form a group.
pub fn idle_sets(hosts: &[Host]) -> Vec<Vec<&Host>> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        let is_held = host
            .bookings
            .iter()
            .any(|booking| booking.status != berth_api::reservation::Status::Queued);
        if host.closed.is_none() && !is_held && host.foreign_gpus == 0 && host.efa_devices > 0 {
            sets.entry((&host.zone, &host.instance_type, host.efa_devices))
                .or_default()
                .push(host);
        }
    }
    sets.into_values().collect()
}

/// An odd host is paired with the first.
pub fn pairs(set: &[&Host]) -> Vec<Pair> {
    let pair = |hosts: &[&Host]| {
        [hosts[0], *hosts.get(1).unwrap_or(&set[0])].map(|host| host.name.clone())
    };
    set.chunks(2)
        .map(pair)
        .filter(|[one, other]| one != other)
        .collect()
}

fn is_good(run: &Run, runs: &[Run]) -> bool {
    let passed = runs.iter().filter(|other| other.passed);
    let best = passed
        .filter_map(|other| other.bus_bandwidth)
        .fold(0.0, f64::max);
    run.passed
        && run
            .bus_bandwidth
            .is_some_and(|bandwidth| bandwidth >= best * SLOW)
}

/// The hosts of one set that have been in no good pair.
pub fn suspects(runs: &[Run]) -> BTreeSet<&String> {
    let is_cleared = |host: &&String| {
        runs.iter()
            .any(|run| run.hosts.contains(host) && is_good(run, runs))
    };
    runs.iter()
        .flat_map(|run| &run.hosts)
        .filter(|host| !is_cleared(host))
        .collect()
}

/// Each suspect with a host that is known to be good, which tells the two of a slow pair apart.
pub fn second_round(runs: &[Run]) -> Vec<Pair> {
    let good: Vec<_> = runs
        .iter()
        .filter(|run| is_good(run, runs))
        .flat_map(|run| &run.hosts)
        .collect();
    let partnered = suspects(runs).into_iter().zip(good.into_iter().cycle());
    let is_new = |pair: &Pair| {
        !runs
            .iter()
            .any(|run| pair.iter().all(|host| run.hosts.contains(host)))
    };
    partnered
        .map(|(suspect, good)| [suspect.clone(), good.clone()])
        .filter(is_new)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(hosts: [&str; 2], bandwidth: f64, passed: bool) -> Run {
        let hosts = hosts.map(str::to_owned).into();
        Run {
            hosts,
            passed,
            bus_bandwidth: Some(bandwidth),
            ..Run::default()
        }
    }

    #[test]
    fn a_second_round_finds_the_slow_host_of_a_slow_pair() {
        let mut runs = vec![
            run(["a", "b"], 400.0, true),
            run(["c", "d"], 200.0, true),
            run(["e", "f"], 390.0, true),
        ];
        assert_eq!(second_round(&runs), [["c", "a"], ["d", "b"]]);
        runs.extend([run(["c", "a"], 395.0, true), run(["d", "b"], 205.0, true)]);
        assert_eq!(Vec::from_iter(suspects(&runs)), ["d"]);
    }

    #[test]
    fn a_pair_that_fails_clears_nobody_however_fast() {
        let runs = [run(["a", "b"], 900.0, false), run(["c", "d"], 200.0, true)];
        assert_eq!(Vec::from_iter(suspects(&runs)), ["a", "b"]);
        assert!(second_round(&runs[..1]).is_empty());
    }

    #[test]
    fn an_instance_type_leaves_out_the_models_other_hosts() {
        let all: berth_api::capacity::Hosts =
            serde_json::from_str(include_str!("../../testdata/hosts.json")).unwrap();
        let host = Host {
            gpu_type: "h200".into(),
            instance_type: "p5en.48xlarge".into(),
            ..all.hosts[0].clone()
        };
        let typed = ["H200", "p5en.48xlarge", "ml.p5en.48xlarge", "p5e.48xlarge"];
        assert_eq!(
            typed.map(|typed| is_of_type(&host, typed)),
            [true, true, true, false]
        );
    }
}
