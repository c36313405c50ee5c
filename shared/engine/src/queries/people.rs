//! Who has used berth, for finding an owner by name.

use berth_core::facts::Refusal;
use berth_core::ids::OwnerId;
use berth_core::people::{self, People};
use berth_core::usage::Month;
use berth_store::{LedgerQuery, StoreError};
use jiff::SignedDuration;

use super::Queries;
use crate::concurrently::try_concurrently;

const REMEMBERED_FOR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// The monthly sums lack only the latest reservations, and those that never started.
const LATEST_ENDED: u16 = 500;

impl Queries<'_> {
    /// The owner that a name or an owner's id stands for. Only a name costs any reads.
    pub async fn find_owner(&self, name: &str) -> Result<Result<OwnerId, Refusal>, StoreError> {
        let known = if people::is_owner_id(name) {
            People::new()
        } else {
            self.people().await?
        };
        Ok(people::find(name, &known))
    }

    async fn people(&self) -> Result<People, StoreError> {
        let store = self.store;
        let now = self.now();
        let sums = store
            .monthly_sums(Month::of(now - REMEMBERED_FOR), Month::of(now))
            .await?;
        let mut people: People = sums
            .into_iter()
            .map(|sum| (sum.key.owner, sum.key.user_id))
            .collect();
        people.extend(
            store
                .disks()
                .await?
                .into_iter()
                .map(|disk| (disk.value.owner, disk.value.user_id)),
        );

        let mut ledger = LedgerQuery {
            newest_first: true,
            page_size: Some(LATEST_ENDED),
            ..LedgerQuery::default()
        };
        let ended = store.next_ended(&mut ledger).await?;
        let (_, pools) = store.settings().await?;
        let live = try_concurrently(pools.iter().map(|pool| self.live(pool))).await?;
        let summaries = ended.iter().chain(live.iter().flat_map(|pool| pool.iter()));
        people.extend(summaries.map(|summary| (summary.owner.clone(), summary.user_id.clone())));
        Ok(people)
    }
}
