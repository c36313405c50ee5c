//! The figures that an operator watches.

use crate::decide::PublishedEvent;
use crate::facts::Code;
use crate::fleet::catalogue::InstanceType;
use crate::fleet::host::Host;
use crate::fleet::mig::{SLICES_PER_GPU, mig_slices};
use crate::limits::gpus_held;
use crate::pool::Pool;
use crate::settings::Settings;

/// Dashboards and alarms know these by name, so none is ever renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Metric {
    /// Ticks that ended without a failure.
    Ticks,
    QueueDepth,
    Gpus,
    GpusInUse,
    /// From arrival to the first grant.
    WaitSeconds,
    /// From the last grant to `active`.
    ReadySeconds,
    EfaFaults,
    /// What `berth doctor` would report of the latest tick.
    Problems,
    /// The longest that a lease has held its hosts past its end and its grace period.
    OverdueSeconds,
    /// Messages that went back to the queue for a failure of berth's.
    FailedMessages,
}

/// A pool as it stands. One with neither hosts nor reservations has no figures, since each metric
/// is paid for.
pub fn of_pool(pool: &Pool, settings: &Settings) -> Vec<(Metric, f64)> {
    if pool.hosts.is_empty() && pool.reservations.is_empty() {
        return Vec::new();
    }
    let all = pool
        .hosts
        .selected()
        .fold(0.0, |all, host| all + gpus_of(host, settings));
    let held = gpus_held(pool.reservations.iter());
    let queued = pool.reservations.queue().len() as f64;
    vec![
        (Metric::QueueDepth, queued),
        (Metric::Gpus, all),
        (Metric::GpusInUse, held),
    ]
}

/// A MIG slice counts as its part of a GPU.
fn gpus_of(host: &Host, settings: &Settings) -> f64 {
    let per_gpu = settings
        .catalogue
        .get(&host.instance_type)
        .map_or(SLICES_PER_GPU, InstanceType::slices_per_gpu);
    let slices = host
        .devices
        .iter()
        .map(|(key, devices)| mig_slices(key).unwrap_or(per_gpu) * devices.stock.total);
    f64::from(slices.sum::<u32>()) / f64::from(per_gpu)
}

/// What an event measures.
pub fn of_event(event: &PublishedEvent) -> Option<(Metric, f64)> {
    match event.note.code {
        Code::Granted if event.attempts == 1 => {
            Some((Metric::WaitSeconds, event.elapsed?.as_secs_f64()))
        }
        Code::HandedOver => Some((Metric::ReadySeconds, event.elapsed?.as_secs_f64())),
        Code::EfaFault => Some((Metric::EfaFaults, 1.0)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::{Blame, Change, FailedAttempt, decide};
    use crate::facts::{EfaFault, Failure, Few};
    use crate::fixtures::{World, minutes, ready};
    use crate::reservation::Record;

    /// What the change's only event measures.
    fn measured(world: &World, record: &Record, change: Change) -> Option<(Metric, f64)> {
        let [event] = &decide(record, change, &world.settings, world.now).events(1)[..] else {
            panic!()
        };
        of_event(event)
    }

    #[test]
    fn a_pool_counts_its_queue_and_its_gpus() {
        let mut world = World::h100(2, "hosts.selector = { team = 'ml' }");
        assert_eq!(of_pool(&Pool::empty(&world.settings), &world.settings), []);
        let mut selected = world.host("a").clone();
        selected.labels.insert("team".into(), "ml".into());
        world.pool.hosts.insert(selected);
        world.active(json!({"gpu_count": 3}));
        world.ask(8, 1.0);
        assert_eq!(
            of_pool(&world.pool, &world.settings),
            [
                (Metric::QueueDepth, 1.0),
                (Metric::Gpus, 8.0),
                (Metric::GpusInUse, 3.0)
            ]
        );
    }

    #[test]
    fn a_reservation_measures_its_wait_its_start_and_its_faults() {
        let mut world = World::h100(1, "");
        let record = world.ask(8, 1.0);
        assert_eq!(measured(&world, &record, Change::Expire), None);
        world.now = record.summary.created_at + minutes(2);
        let grant = Change::Grant(world.plan().starts.remove(0));
        assert_eq!(
            measured(&world, &record, grant),
            Some((Metric::WaitSeconds, 120.0))
        );

        let record = world.grant(record);
        world.now += minutes(1);
        assert_eq!(
            measured(&world, &record, ready()),
            Some((Metric::ReadySeconds, 60.0))
        );

        let fault = EfaFault::LoopbackFailed {
            devices: Few::of(&[]),
        };
        let cause = Failure::EfaFault {
            host: "a".into(),
            fault,
        };
        let failure = Change::FailAttempt(FailedAttempt {
            hosts: Vec::new(),
            cause,
            blame: Blame::Host,
        });
        assert_eq!(
            measured(&world, &record, failure),
            Some((Metric::EfaFaults, 1.0))
        );
    }
}
