use super::*;

/// One host for each path. A path names a switch at each layer, the farthest first.
fn with_switches(paths: &[&str]) -> World {
    let mut world = World::h100(paths.len(), NO_ALLOWANCE);
    for (path, name) in paths.iter().zip('a'..) {
        for layer in 1..=path.len() {
            let key = format!("topology.k8s.aws/network-node-layer-{layer}");
            world
                .host(&name.to_string())
                .labels
                .insert(key, path[..layer].to_owned());
        }
    }
    world
}

fn gb200(cliques: &[&str], has_driver: bool) -> World {
    let mut world = World::new(&vec!["p6e-gb200.36xlarge"; cliques.len()], "");
    for (clique, name) in cliques.iter().zip('a'..) {
        let host = world.host(&name.to_string());
        host.labels
            .insert("nvidia.com/gpu.clique".into(), (*clique).into());
        host.dra.nvlink_channel = has_driver;
    }
    world.request(json!({"gpu_type": "gb200", "nodes": 2}));
    world
}

#[test]
fn a_group_takes_the_smallest_domain_of_the_nearest_layer_that_holds_it() {
    for (paths, nodes, hosts) in [
        (&["xxx1", "xxx2", "xxy1", "xxx2"][..], 2, "b+d"),
        (&["xx1", "xx1", "xx1", "xy1", "xy1"], 2, "d+e"),
        (&["xx1", "xy1", "xx2", "xx3", "xx3"], 3, "a+d+e"),
        (&["", "x1", "", "x2"], 2, "b+d"),
        (&["x", "y", "z", "y", "x"], 4, "a+e+b+d"),
    ] {
        let mut world = with_switches(paths);
        world.request(json!({"nodes": nodes}));
        assert_eq!(outcomes(&world), [format!("r1 on {hosts}")], "{paths:?}");
    }
}

#[test]
fn a_single_host_goes_where_it_breaks_up_least() {
    let mut world = with_switches(&["x1", "x1", "x2", "y1", "y1"]);
    world.ask(8, 1.0);
    world.ask(1, 1.0);
    world.request(json!({"nodes": 2}));
    assert_eq!(outcomes(&world), ["r1 on c", "r2 on a", "r3 on d+e"]);
}

#[test]
fn only_a_group_that_asks_to_waits_for_nearer_hosts() {
    let mut world = with_switches(&["x1", "x1", "x2"]);
    world.active(json!({"gpu_count": 8, "duration_hours": 2, "host_names": ["a"]}));
    world.request(json!({"nodes": 2, "placement": "nearest"}));
    assert_eq!(outcomes(&world), ["r2 in 120m"]);
    assert!(first_reason(&world).message.contains("not the nearest"));
    world.request(json!({"nodes": 2, "duration_hours": 1}));
    assert_eq!(outcomes(&world), ["r2 in 120m", "r3 on b+c"]);
}

#[test]
fn a_request_runs_only_on_the_hosts_that_it_names() {
    let mut world = World::h100(3, NO_ALLOWANCE);
    for (names, says) in [(["a", "a"], "names 1"), (["a", "z"], "not a host")] {
        let refusal = world
            .try_request(json!({"nodes": 2, "host_names": names}))
            .unwrap_err();
        assert!(refusal.message.contains(says), "{refusal}");
    }
    world.request(json!({"nodes": 2, "duration_hours": 1, "host_names": ["b", "c"]}));
    world.request(json!({"gpu_count": 8, "host_names": ["c"]}));
    assert_eq!(outcomes(&world), ["r1 on b+c", "r2 in 60m"]);
    world.host("c").condition = Condition::Cordoned;
    assert!(first_reason(&world).message.contains("cordoned"));
}

#[test]
fn a_gb200_group_has_nvlink_or_its_owner_is_warned() {
    use crate::facts::Warning::{NoNvlinkChannel, SplitNvlinkDomains};
    for (cliques, has_driver, hosts, warnings) in [
        (&["1", "2", "2"][..], true, "b+c", vec![]),
        (&["1", "2"], true, "a+b", vec![SplitNvlinkDomains]),
        (&["1", "1"], false, "a+b", vec![NoNvlinkChannel]),
    ] {
        let world = gb200(cliques, has_driver);
        let start = world.plan().starts.remove(0);
        assert_eq!(
            (outcomes(&world), start.warnings),
            (vec![format!("r1 on {hosts}")], warnings)
        );
        assert!(
            start
                .seats
                .iter()
                .all(|seat| seat.claims.nvlink_channel == has_driver
                    && seat.lacks_nvlink_channel != has_driver)
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn topology_never_delays_the_next_request(
        paths in prop::collection::vec("[xy]{0,3}", 2..8),
        busy in prop::collection::vec(0..4_u32, 8),
        nodes in 1..4_u32,
    ) {
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        let start = |mut world: World| {
            for (hours, name) in busy.iter().zip('a'..).take(paths.len()).filter(|(hours, _)| **hours > 0) {
                world.active(json!({"gpu_count": 8, "duration_hours": hours, "host_names": [name]}));
            }
            world.request(json!({"gpu_count": 8, "nodes": nodes}));
            let Plan { starts, waits, .. } = world.plan();
            (starts.first().map(|start| start.seats.len()), waits.first().map(|wait| (wait.estimated_start, wait.hosts.len())))
        };
        prop_assert_eq!(start(with_switches(&paths)), start(World::h100(paths.len(), NO_ALLOWANCE)));
    }
}
