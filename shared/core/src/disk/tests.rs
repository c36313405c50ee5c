use serde_json::{Value, json};

use super::request::OwnerDisks;
use super::*;
use crate::facts::Code;
use crate::fixtures::{World, minutes};
use crate::identity::Caller;
use crate::request::{Command, Message};

const STORAGE: &str = "storage = { class = 'gp3', disks_per_user = 2, largest_gib = 500 }";

struct Disks(World, Vec<Disk>);

impl Disks {
    fn new() -> Self {
        Self(World::h100(2, STORAGE), Vec::new())
    }

    fn ask(
        &mut self,
        caller: &Caller,
        kind: &str,
        name: &str,
        mut fields: Value,
    ) -> Result<Disk, Code> {
        (fields["type"], fields["disk_name"]) = (format!("{kind}_disk").into(), name.into());
        let Command::Disk(request) = Message::parse(&fields.to_string()).unwrap().command else {
            panic!()
        };
        let request = request.map_err(|refusal| refusal.code())?;
        let owner = request
            .authorize(caller, &self.0.settings.access)
            .map_err(|refusal| refusal.code())?;
        let owner_disks = |owner| OwnerDisks {
            owner,
            disks: self.1.iter().filter(|disk| disk.owner == *owner).collect(),
            storage: &self.0.settings.storage,
            now: self.0.now,
        };
        let new_owner = fields["new_owner"].as_str().unwrap_or(owner).into();
        let receiver = owner_disks(&new_owner);
        let changed = request
            .decide(&owner_disks(owner), &receiver, caller)
            .map_err(|refusal| refusal.code())?;
        self.1
            .retain(|old| changed.iter().all(|new| new.id() != old.id()));
        self.1.extend(changed.clone());
        self.0.now += minutes(1);
        Ok(changed[0].clone())
    }

    fn own(&mut self, kind: &str, name: &str) -> Result<Disk, Code> {
        self.ask(&Caller::named("dev"), kind, name, json!({}))
    }
}

#[test]
fn limits_and_names_are_enforced() {
    let mut disks = Disks::new();
    let dev = Caller::named("dev");
    assert_eq!(disks.own("create", "../x"), Err(Code::InvalidRequest));
    assert_eq!(
        disks.ask(&dev, "create", "big", json!({"size_gib": 501})),
        Err(Code::OverLimit)
    );
    assert_eq!(
        disks.ask(&dev, "create", "big", json!({"size": 5})),
        Err(Code::UnknownField)
    );
    disks.own("create", "a").unwrap();
    assert_eq!(disks.own("create", "a"), Err(Code::IdTaken));
    disks.own("create", "b").unwrap();
    assert_eq!(disks.own("create", "c"), Err(Code::OverQuota));
    disks.own("delete", "a").unwrap();
    disks.own("create", "c").unwrap();
    assert_eq!(disks.own("restore", "a"), Err(Code::OverQuota));
    assert_eq!(
        World::h100(1, "")
            .try_request(json!({"disk_name": "a"}))
            .unwrap_err()
            .code,
        Code::Unsupported
    );
}

#[test]
fn a_deleted_disk_comes_back_whole_for_30_days() {
    let mut disks = Disks::new();
    let created = disks.own("create", "a").unwrap();
    let at = disks.0.now;
    let deleted = disks.own("delete", "a").unwrap();
    assert_eq!(disks.own("delete", "a").as_ref(), Ok(&deleted));
    assert_eq!(disks.own("create", "a"), Err(Code::DiskDeleted));
    let task = |after| deleted.task([].iter(), at + minutes(after));
    assert_eq!(
        [task(30 * 1440 - 1), task(30 * 1440)],
        [None, Some(DiskTask::Erase)]
    );
    assert_eq!(disks.own("restore", "a").as_ref(), Ok(&created));

    disks.1[0].state = State::Erasing;
    assert_eq!(disks.own("restore", "a"), Err(Code::AlreadyEnded));
    disks.1[0].state = State::Gone;
    assert_ne!(
        disks.own("create", "a").unwrap().volume.pvc_name,
        created.volume.pvc_name
    );
}

#[test]
fn a_source_outlasts_its_unfinished_copy() {
    let mut disks = Disks::new();
    disks.own("create", "a").unwrap();
    disks.1[0] = disks.1[0].after_seeing(Some(&SeenVolume {
        is_blank: false,
        is_bound: true,
        zone: Some("b".into()),
    }));
    let copy = disks
        .ask(
            &Caller::named("dev"),
            "clone",
            "copy",
            json!({"source_disk": "a"}),
        )
        .unwrap();
    let source = disks.own("delete", "a").unwrap();
    let later = disks.0.now + minutes(100_000);
    assert_eq!(
        (copy.task([].iter(), later), copy.zone.as_deref()),
        (Some(DiskTask::Copy), Some("b"))
    );
    assert_eq!(source.task(disks.1.iter(), later), None);
    assert_eq!(copy.obstacle(&"r1".into()).unwrap().code(), Code::DiskBusy);
}

#[test]
fn only_an_admin_touches_anothers_disk_and_never_while_it_is_held() {
    let mut disks = Disks::new();
    let admin = Caller {
        is_admin: true,
        ..Caller::named("ops")
    };
    let created = disks.own("create", "a").unwrap();
    let theirs = json!({"owner": "user:dev"});
    let gift = json!({"owner": "user:dev", "new_owner": "AROA:new"});
    assert_eq!(
        disks.ask(&Caller::named("other"), "delete", "a", json!({})),
        Err(Code::NotFound)
    );
    assert_eq!(
        disks.ask(&Caller::named("other"), "delete", "a", theirs),
        Err(Code::Forbidden)
    );
    assert_eq!(
        disks.ask(&Caller::named("dev"), "give", "a", gift.clone()),
        Err(Code::Forbidden)
    );

    disks.1[0].holder = Some("r1".into());
    assert_eq!(disks.own("delete", "a"), Err(Code::DiskBusy));
    assert_eq!(
        disks.ask(&admin, "give", "a", gift.clone()),
        Err(Code::DiskBusy)
    );
    disks.1[0].holder = None;
    let given = disks.ask(&admin, "give", "a", gift).unwrap();
    assert_eq!(
        (&*given.owner, &*given.user_id, given.volume),
        ("AROA:new", "new", created.volume)
    );
    assert_eq!(disks.own("delete", "a"), Err(Code::NotFound));
}

#[test]
fn a_request_waits_for_its_disk_and_its_zone_and_blocks_nobody() {
    let mut disks = Disks::new();
    let disk = disks.own("create", "a").unwrap();
    let mut world = disks.0;
    let with_disk = json!({"gpu_count": 8, "disk_name": "a"});
    world.host("b").zone = "zone-b".into();
    world.pool.disks.insert(
        disk.id(),
        Disk {
            zone: Some("zone-b".into()),
            ..disk.clone()
        },
    );
    let (first, _) = (world.request(with_disk.clone()), world.request(with_disk));
    world.ask(8, 1.0);

    let plan = world.plan();
    let starts: Vec<_> = plan
        .starts
        .iter()
        .map(|start| (&*start.id, &*start.seats[0].host, start.home.is_some()))
        .collect();
    assert_eq!(starts, [("r1", "b", true), ("r3", "a", false)]);
    assert!(
        plan.waits[0].reason.code() == Code::DiskBusy
            && plan.waits[0].reason.to_string().contains("r1")
    );

    // Another user takes the zone's only host, and the other zone's is idle.
    world.forget("r2");
    world.forget("r3");
    let mut stranger = world.grant(first).summary;
    (stranger.id, stranger.resources.disk) = ("stranger".into(), None);
    world.forget("r1");
    world.pool.reservations.update(stranger);
    world
        .pool
        .disks
        .values_mut()
        .for_each(|disk| disk.holder = None);
    world.request(json!({"disk_name": "a"}));
    let wait = &world.plan().waits[0];
    assert!(
        wait.reason.code() == Code::DiskZone && wait.reason.to_string().contains("zone-b"),
        "{wait:?}"
    );
    assert!(wait.estimated_start.is_some());
}

#[test]
fn a_disk_whose_claim_has_gone_is_never_an_empty_home() {
    let new = Disks::new().own("create", "a").unwrap();
    let bound = SeenVolume {
        is_bound: true,
        is_blank: false,
        zone: None,
    };
    let used = new.after_seeing(Some(&bound));
    let lost = |disk, seen| loss("a", disk, seen).is_some();
    assert_eq!(
        [lost(Some(&new), None), lost(Some(&used), Some(&bound))],
        [false; 2]
    );
    assert_eq!([lost(Some(&used), None), lost(None, None)], [true; 2]);

    let blank = SeenVolume {
        is_blank: true,
        ..SeenVolume::default()
    };
    assert_eq!(
        [
            lost(Some(&new), Some(&blank)),
            lost(Some(&used), Some(&blank))
        ],
        [false, true]
    );
    assert_eq!(used.after_seeing(Some(&blank)).fault, Some(Fault::Lost));
}

#[test]
fn a_refused_resize_leaves_the_size_that_the_cluster_has() {
    let mut disks = Disks::new();
    let dev = Caller::named("dev");
    disks
        .ask(&dev, "create", "work", json!({"size_gib": 100}))
        .unwrap();
    disks.1[0].volume.has_data = true;
    let mut resize = |gib: u32| disks.ask(&dev, "resize", "work", json!({"size_gib": gib}));
    assert!(resize(99).is_err() && resize(501).is_err());
    assert!(!resize(100).unwrap().is_resizing());
    resize(200).unwrap();
    let asked = resize(300).unwrap();
    assert!(asked.is_resizing());
    for (refusal, size_gib) in [(None, 300), (Some("no"), 100)] {
        let after = asked.after_resize(refusal);
        assert_eq!(
            (after.volume.size_gib, after.is_resizing()),
            (size_gib, false)
        );
    }
}
