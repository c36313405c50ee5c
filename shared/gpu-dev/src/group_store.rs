//! This crate's own items in berth's table.
//!
//! | Partition | Sort key | Item |
//! |---|---|---|
//! | `reservation#ID` | `gpu-dev` | A group's state |
//! | `owner#ID` | `gpu-dev#NODE_ID` | The id of the node's record |
//! | `gpu-dev-gathering` | `ID` | A mark on a group that has had to wait for a message |

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_core::ids::{OwnerId, ReservationId};
use berth_core::settings::Limits;
use berth_store::table::{Item, Key, Table, Write};
use berth_store::{StoreError, Stored};

use crate::group::GroupState;

const NODE_PREFIX: &str = "gpu-dev#";

#[derive(Clone)]
pub(crate) struct GroupStore {
    table: Arc<dyn Table>,
}

impl GroupStore {
    pub fn new(table: Arc<dyn Table>) -> Self {
        Self { table }
    }

    pub async fn get(
        &self,
        record_id: &ReservationId,
    ) -> Result<Option<Stored<GroupState>>, StoreError> {
        let item = self.table.get(&[group_key(record_id)]).await?.pop();
        Ok(item.as_ref().map(Item::read).transpose()?)
    }

    /// Stores a group unless it has changed since its revision was read, and indexes a node that is
    /// new to it.
    pub async fn put(
        &self,
        record_id: &ReservationId,
        Stored {
            value: group,
            revision,
        }: &Stored<GroupState>,
        new_node: Option<&ReservationId>,
        limits: &Limits,
    ) -> Result<(), StoreError> {
        let expires = Some(
            group.first_at + limits.longest_wait + limits.longest_lifetime + limits.keep_records,
        );
        let mut writes = vec![Write::Swap(
            Item::after(*revision, group_key(record_id), group)?.until(expires),
        )];
        if let Some(node_id) = new_node {
            writes.push(Write::Put(
                Item::after(0, node_key(&group.owner, node_id), record_id)?.until(expires),
            ));
        }
        if group.is_gathering() {
            writes.push(Write::Put(
                Item::after(0, gathering_key(record_id), &())?.until(expires),
            ));
        }
        self.table.transact(writes).await
    }

    /// The records of the owner's nodes whose ids begin with `prefix`, by node id.
    pub async fn records_by_node(
        &self,
        owner: &OwnerId,
        prefix: &str,
    ) -> Result<BTreeMap<ReservationId, ReservationId>, StoreError> {
        let read = |item: &Item| {
            Ok((
                item.key.sort.replacen(NODE_PREFIX, "", 1).into(),
                item.read()?.value,
            ))
        };
        self.table
            .all(node_key(owner, prefix))
            .await?
            .iter()
            .map(read)
            .collect()
    }

    /// The groups that are marked as gathering.
    pub async fn gathering(&self) -> Result<Vec<ReservationId>, StoreError> {
        let marks = self.table.all(gathering_key("")).await?;
        Ok(marks.into_iter().map(|mark| mark.key.sort.into()).collect())
    }

    pub async fn unmark_gathering(&self, record_id: &ReservationId) -> Result<(), StoreError> {
        self.table
            .transact(vec![Write::Delete(gathering_key(record_id))])
            .await
    }
}

fn group_key(record_id: &ReservationId) -> Key {
    Key {
        partition: format!("reservation#{record_id}"),
        sort: "gpu-dev".to_owned(),
    }
}

fn node_key(owner: &OwnerId, node_id: &str) -> Key {
    Key {
        partition: format!("owner#{owner}"),
        sort: format!("{NODE_PREFIX}{node_id}"),
    }
}

fn gathering_key(record_id: &str) -> Key {
    Key {
        partition: "gpu-dev-gathering".to_owned(),
        sort: record_id.to_owned(),
    }
}
