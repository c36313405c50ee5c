//! Items that a hand edit or a later version has left in the table, and the admin who deals with
//! them.

use std::sync::Arc;
use std::time::Duration;

use berth_store::table::{Item, Key, Write};
use berth_store::{Store, StoreError};
use fastrand::Rng;
use serde_json::Value;
use tokio::time::sleep;

use crate::link::Link;
use crate::lock;
use crate::trouble::Kind;
use crate::world::World;

/// The field that a later version has added to an item.
pub(crate) const NEW_FIELD: &str = "from_a_later_version";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Damage {
    Garbage,
    LaterFormat,
    NewField,
    Missing,
}

pub(crate) fn choose(dice: &mut Rng) -> Kind {
    let kinds = [
        "record", "record", "entry", "entry", "head", "host", "usage", "disk", "health",
        "settings", "ledger",
    ];
    let kind = kinds[dice.usize(..kinds.len())];
    let damage = match (kind, dice.u8(..3)) {
        ("record", 0) => Damage::NewField,
        ("entry", 0) => Damage::Missing,
        (_, 1) => Damage::LaterFormat,
        _ => Damage::Garbage,
    };
    Kind::BadItem(kind, damage)
}

/// `record`, `entry`, `head`, `disk` and so on.
pub(crate) fn kind_of(key: &Key) -> &str {
    match key.partition.as_str() {
        "disks" => "disk",
        "ledger" => "ledger",
        _ => key.sort.split('#').next().unwrap_or_default(),
    }
}

fn edit(world: &World, key: &Key, change: impl FnOnce(&mut Item)) {
    if let Some(mut item) = world.table.item(key) {
        change(&mut item);
        drop(world.table.write(&[Write::Put(item)]));
    }
}

/// Changes the object at `pointer` in the item's body, if it has one.
pub(crate) fn edit_json(
    item: &mut Item,
    pointer: &str,
    change: impl FnOnce(&mut serde_json::Map<String, Value>),
) {
    if let Ok(mut body) = serde_json::from_str::<Value>(&item.body)
        && let Some(fields) = body.pointer_mut(pointer).and_then(Value::as_object_mut)
    {
        let before = fields.clone();
        change(fields);
        // Writing it again would reorder its fields, which changes the digest of a calendar's item.
        if *fields != before {
            item.body = body.to_string();
        }
    }
}

fn edit_settings(world: &World, change: impl FnOnce(&str) -> String) {
    let key = Key {
        partition: "installation".into(),
        sort: "settings".into(),
    };
    edit(world, &key, |item| {
        edit_json(item, "", |fields| {
            let changed = change(
                fields
                    .get("toml")
                    .and_then(Value::as_str)
                    .unwrap_or_default(),
            );
            fields.insert("toml".into(), changed.into());
        });
    });
}

pub(crate) fn append_setting(world: &World, setting: &str) {
    edit_settings(world, |document| format!("{document}\n{setting}\n"));
}

pub(crate) async fn store_newer_settings(world: &World, length: Duration) {
    const TABLE: &str = "[from_a_later_version]";
    if !has_had_a_tick(world) {
        return;
    }
    append_setting(world, TABLE);
    sleep(length).await;
    edit_settings(world, |document| document.replace(TABLE, ""));
}

/// Damages one item of this kind, if there is one, until an admin deals with it.
pub(crate) async fn damage(world: &Arc<World>, kind: &str, damage: Damage, length: Duration) {
    let mut keys = world.table.keys();
    keys.retain(|key| kind_of(key) == kind);
    // Most records have ended, and damage to a live one tests more.
    if kind == "record" && world.pick(0..2) == 0 {
        keys.retain(|key| lock(&world.checker).is_live(key));
    }
    let Some(key) = keys.get(world.pick(0..keys.len().max(1) as u64) as usize) else {
        return;
    };
    let Some(original) = world.table.item(key).filter(|_| has_had_a_tick(world)) else {
        return;
    };
    world.log(|| format!("{key} gets {damage:?}"));
    lock(&world.checker).item_damaged(key, damage);
    match damage {
        Damage::Garbage => edit(world, key, |item| item.body = "{broken".into()),
        Damage::LaterFormat => edit(world, key, |item| item.format += 1),
        Damage::NewField => edit(world, key, |item| {
            edit_json(item, "", |fields| {
                drop(fields.insert(NEW_FIELD.into(), true.into()))
            });
        }),
        Damage::Missing => drop(world.table.write(&[Write::Delete(key.clone())])),
    }
    // As any writer would, so that a change that was decided on the old item fails its condition.
    edit(world, key, |item| item.revision += 1);
    sleep(length).await;
    // Nothing but a backup has what a disk, an ended reservation or a later version's item held.
    let is_live_record = kind == "record" && lock(&world.checker).is_live(key);
    let is_removed = ["entry", "head", "host", "usage"].contains(&kind)
        || is_live_record && damage == Damage::Garbage;
    if !is_removed && kind != "health" {
        edit(world, key, |item| {
            *item = Item {
                revision: item.revision + 1,
                ..original
            }
        });
    }
    // The later version has taken over, and its field is no longer needed.
    while damage != Damage::NewField
        && let Err(error) = repair(world, key).await
    {
        world.log(|| format!("the repair fails: {error}"));
        world.pass(1_000..5_000).await;
    }
    lock(&world.checker).item_repaired();
}

/// What `berth repair --remove` does, while the functions run. Like an admin, it runs until it
/// finds nothing more.
async fn repair(world: &Arc<World>, key: &Key) -> Result<(), StoreError> {
    let store = Store::new(Arc::new(Link::for_admin(Arc::clone(world))));
    let (settings, _) = store.settings().await?;
    store.remove_item(key, &settings, world.now()).await?;
    while !store.repair().await?.rebuilt.is_empty() {}
    Ok(())
}

/// Until then there are no last good settings, and nothing but the end of leases can be expected.
fn has_had_a_tick(world: &World) -> bool {
    world
        .table
        .keys()
        .iter()
        .any(|key| key.sort == "last-good-settings")
}
