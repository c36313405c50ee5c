//! The fleet's time and each month's sums, as ticks keep them.

use berth_core::usage::Month;
use berth_store::table::{Key, Table, Write};

use super::*;

const PRICE: &str = "prices = { 'p5.48xlarge' = 56 }";

impl Fixture {
    /// The GPU-hours and the cost that were held, and the fleet's, in all months.
    async fn totals(&self) -> [f64; 4] {
        let queries = self.engine.service.queries();
        let live = queries
            .live(&"h100".into())
            .await
            .unwrap()
            .iter()
            .cloned()
            .collect();
        let months = (Month::of(released::TIME), Month::of(queries.now()));
        let found = queries
            .monthly_use(months, live, &queries.settings().await.unwrap().0)
            .await
            .unwrap()
            .unwrap();
        let held = found
            .sums
            .iter()
            .map(|sum| [sum.amounts.held.gpu_hours, sum.amounts.held.cost, 0.0, 0.0]);
        let fleet = found.fleet.iter().map(|month| {
            [
                0.0,
                0.0,
                month.pools["h100"].gpu_hours,
                month.pools["h100"].cost,
            ]
        });
        let sums = held.chain(fleet).fold([0.0; 4], |sums, more| {
            std::array::from_fn(|n| sums[n] + more[n])
        });
        sums.map(f64::round)
    }

    async fn delete_all(&self, partition: &str, prefix: &str) {
        let table: &dyn Table = &*self.table;
        let items = table
            .all(Key {
                partition: partition.into(),
                sort: prefix.into(),
            })
            .await
            .unwrap();
        table
            .transact(
                items
                    .into_iter()
                    .map(|item| Write::Delete(item.key))
                    .collect(),
            )
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn sums_keep_the_stamped_price_count_once_and_outlive_the_ledger() {
    let fixture = Fixture::new(2, PRICE).await;
    fixture
        .reserve("one", "a", json!({"gpu_count": 4, "duration_hours": 2}))
        .await;
    fixture.pass(60);
    fixture.tick().await;
    assert_eq!(fixture.totals().await, [4.0, 28.0, 16.0, 112.0]);

    fixture.configure("prices = { 'p5.48xlarge' = 80 }").await;
    fixture.pass(60);
    fixture.settle().await;
    assert_eq!(fixture.totals().await, [8.0, 56.0, 32.0, 272.0]);

    fixture.pass(60);
    fixture.tick().await;
    fixture.delete_all("metering", "ledger").await;
    assert_eq!(fixture.totals().await, [8.0, 56.0, 48.0, 432.0]);
    fixture.tick().await;
    fixture.delete_all("ledger", "").await;
    assert_eq!(fixture.totals().await, [8.0, 56.0, 48.0, 432.0]);
}

#[tokio::test]
async fn a_reservation_whose_pod_is_slow_to_go_is_not_passed_over() {
    let fixture = Fixture::new(2, "timing.terminating_limit = '1d'").await;
    for (id, hours) in [("stuck", 1), ("later", 2)] {
        fixture
            .reserve("one", id, json!({"duration_hours": hours}))
            .await;
    }
    for _ in 0..3 {
        fixture.pass(60);
        for _ in 0..3 {
            fixture.tick().await;
            let pods = fixture.cluster.pods(&["h100".into()]).await.unwrap().pods;
            pods.iter()
                .filter(|pod| pod.object.reservation == "later")
                .for_each(|pod| fixture.cluster.finish(&pod.object));
        }
    }
    assert_eq!(fixture.totals().await[0], 3.0);
    fixture.settle().await;
    fixture.delete_all("ledger", "").await;
    assert_eq!(fixture.totals().await[0], 3.0);
}

#[tokio::test]
async fn a_gap_between_ticks_is_counted_over_the_next_ones() {
    let fixture = Fixture::new(1, PRICE).await;
    fixture.pass(10 * 24 * 60);
    for _ in 0..12 {
        fixture.tick().await;
    }
    assert_eq!(
        fixture.totals().await,
        [0.0, 0.0, 8.0 * 240.0, 56.0 * 240.0]
    );
}
