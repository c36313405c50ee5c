//! Reading ended reservations, in the order in which they ended.

use berth_core::ids::OwnerId;
use berth_core::reservation::Summary;
use berth_core::usage::LedgerPlace;

use crate::error::StoreError;
use crate::store::Store;
use crate::table::{Key, Query};

/// A stretch of the ledger.
#[derive(Clone, Debug, Default)]
pub struct LedgerQuery<'a> {
    /// None for everyone.
    pub owner: Option<&'a OwnerId>,
    pub newest_first: bool,
    /// The place to go on from.
    pub after: Option<LedgerPlace>,
    pub page_size: Option<u16>,
}

impl Store {
    /// The next summaries, and none once there are no more. The query is moved past them.
    pub async fn next_ended(
        &self,
        wanted: &mut LedgerQuery<'_>,
    ) -> Result<Vec<Summary>, StoreError> {
        let Key {
            partition,
            sort: prefix,
        } = Key::ledger(wanted.owner, None);
        let after = wanted
            .after
            .as_ref()
            .map(|(ended, id)| Key::ledger(wanted.owner, Some((*ended, id))).sort);
        let mut query = Query {
            partition,
            prefix,
            descending: wanted.newest_first,
            after,
            limit: wanted.page_size,
        };
        loop {
            let page = self.table.query(&query).await?;
            // The audit names an item that is passed over here.
            let summaries: Vec<Summary> = page
                .items
                .iter()
                .filter_map(|item| item.view().ok())
                .collect();
            if summaries.is_empty() && page.next.is_some() {
                query.after = page.next;
                continue;
            }
            if let Some(last) = summaries.last() {
                wanted.after = Some((last.state.changed_at(), last.id.clone()));
            }
            return Ok(summaries);
        }
    }
}
