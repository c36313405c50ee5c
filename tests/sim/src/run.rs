//! One seed from start to rest: the queues, the schedule, and the function instances that they
//! invoke.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_cluster::Installation;
use berth_core::notification::{Webhook, WebhookFormat};
use berth_core::settings::Settings;
use berth_engine::{
    Cause, Delivery, Engine, Maintenance, ReservationService, Trigger, with_causes,
};
use berth_store::{Store, Stored};
use futures::future::{Either, select};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::checker::Checker;
use crate::link::Link;
use crate::scenario::{self, Intent, STORM, Scenario, Sent};
use crate::trouble::{Kind, Trouble};
use crate::world::{START, World};
use crate::{MemoryBucket, MemoryCluster, MemoryTable, Sabotage, autoscaler, kubelet, lock};

const TICK: Duration = Duration::from_mins(1);
const WATCH: Duration = Duration::from_secs(8);
const TIME_TO_REST: Duration = Duration::from_mins(60);
const FIRST_SEED_WITH_AIMED_OUTAGE: u64 = 1_000_000_000;

/// What one seed showed.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The first promise that was broken.
    pub violation: Option<String>,
    /// How often each fault struck, and each thing happened that the checker judges.
    pub counts: BTreeMap<&'static str, u64>,
    /// Every step, if that was asked for.
    pub trace: Vec<String>,
}

/// Runs one seed.
pub fn run(seed: u64, sabotage: Option<Sabotage>, traced: bool) -> Report {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime
        .enable_time()
        .start_paused(true)
        .build()
        .map_err(Cause::from);
    let report = runtime.and_then(|runtime| runtime.block_on(simulate(seed, sabotage, traced)));
    report.unwrap_or_else(|error| Report {
        violation: Some(format!("the run could not start: {error}")),
        ..Report::default()
    })
}

/// Leaves one trouble: an outage that begins while a cancelled pod stops, and ends just before a
/// tick. By chance, that happens in one seed of tens of thousands.
fn aim_outage(scenario: &mut Scenario) {
    let cancel = scenario
        .messages
        .iter()
        .rfind(|sent| matches!(sent.intent, Intent::Cancel { .. }));
    let start = cancel.map_or(TICK, |sent| sent.at) + Duration::from_secs(2);
    let end = TICK * (start.div_duration_f64(TICK) as u32 + 4) - Duration::from_millis(100);
    scenario.harshness = 0.0;
    scenario.troubles = vec![Trouble {
        window: start..end,
        kind: Kind::Outage,
    }];
}

async fn simulate(seed: u64, sabotage: Option<Sabotage>, traced: bool) -> Result<Report, Cause> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut scenario = Scenario::new(&mut dice);
    if seed >= FIRST_SEED_WITH_AIMED_OUTAGE {
        aim_outage(&mut scenario);
    }
    let (wake_ups, mut woken) = mpsc::unbounded_channel();
    let table = Arc::new(MemoryTable::default());
    Store::new(table.clone())
        .put_settings(
            &scenario.settings(),
            &Settings::parse(&scenario.settings())?,
        )
        .await?;
    let webhook = Webhook {
        url: String::new(),
        format: WebhookFormat::Slack,
        events: None,
    };
    let webhooks = Stored {
        value: [("team".to_owned(), webhook)].into(),
        revision: 0,
    };
    Store::new(table.clone()).swap_webhooks(&webhooks).await?;
    let began = Instant::now();
    let world = Arc::new(World {
        table,
        cluster: MemoryCluster::new(
            Installation {
                name: "sim".into(),
                namespace: "berth".into(),
            },
            scenario.hosts.clone(),
        )
        .with_clock(Arc::new(move || START + began.elapsed())),
        checker: Mutex::new(Checker::new(&scenario)),
        sabotage,
        wake_ups,
        in_flight: Mutex::default(),
        dice: Mutex::new(dice),
        harshness: scenario.harshness,
        troubles: scenario.troubles.clone(),
        has_samples: scenario.idle.is_some(),
        began,
        counts: Mutex::default(),
        trace: traced.then(Mutex::default),
    });
    let lambda = Arc::new(Lambda {
        world: Arc::clone(&world),
        instances: Mutex::default(),
        inbox: Mutex::default(),
    });

    tokio::spawn(kubelet::tend_pods(Arc::clone(&world)));
    tokio::spawn(kubelet::lose_volume(Arc::clone(&world)));
    tokio::spawn(autoscaler::launch_hosts(Arc::clone(&world)));
    if let Some((at, node)) = scenario.node_loss {
        let loss = kubelet::lose_node(Arc::clone(&world), node.to_string());
        tokio::spawn(async move { (sleep(at).await, loss.await) });
    }
    if let Some(maintenance) = scenario.maintenance {
        tokio::spawn(plan_maintenance(Arc::clone(&world), maintenance));
    }
    let sending: Vec<_> = scenario
        .messages
        .into_iter()
        .map(|sent| tokio::spawn(Arc::clone(&lambda).send(sent)))
        .collect();
    let troubles: Vec<_> = scenario
        .troubles
        .into_iter()
        .map(|trouble| tokio::spawn(trouble.play(Arc::clone(&world))))
        .collect();
    let waker = Arc::clone(&lambda);
    tokio::spawn(async move {
        while let Some(wake_up) = woken.recv().await {
            tokio::spawn(Arc::clone(&waker).reconcile(Trigger::Wake(wake_up)));
        }
    });

    while lock(&world.checker).violation.is_none() {
        let is_calm = !world.is_stormy() && lambda.is_idle();
        if is_calm {
            lock(&world.checker).check_stalls(&world.cluster.state(), world.now());
        } else {
            lock(&world.checker).skip_stalls();
        }
        let is_quiet = is_calm
            && sending
                .iter()
                .chain(&troubles)
                .all(|task| task.is_finished());
        let unrest = is_quiet.then(|| lock(&world.checker).unrest(&world.cluster.state()));
        match unrest {
            Some(None) => break,
            unrest if world.began.elapsed() > STORM + TIME_TO_REST => {
                lock(&world.checker).fail(format!(
                    "P9: no rest: {}",
                    unrest.flatten().unwrap_or("functions still run".into())
                ));
            }
            _ => drop(tokio::spawn(Arc::clone(&lambda).reconcile(Trigger::Tick))),
        }
        sleep(TICK).await;
    }
    let mut checker = lock(&world.checker);
    checker.counts.append(&mut lock(&world.counts));
    let trace = world
        .trace
        .as_ref()
        .map(|trace| lock(trace).clone())
        .unwrap_or_default();
    Ok(Report {
        violation: checker.violation.take(),
        counts: checker.counts.clone(),
        trace,
    })
}

/// What the API does for `berth hosts drain --at`. An admin whose command fails gives up.
async fn plan_maintenance(world: Arc<World>, planned: scenario::Maintenance) -> Result<(), Cause> {
    sleep(planned.at).await;
    let link = Arc::new(Link::for_admin(Arc::clone(&world)));
    let mut service = ReservationService::new(link.clone(), link.clone(), link);
    service.clock = Arc::new(move || world.now());
    let (settings, pools) = service.queries().settings().await?;
    let maintenance = Maintenance {
        reason: "new cables".to_owned(),
        from: Some(START + planned.window.start),
        until: Some(START + planned.window.end),
    };
    for pool in pools
        .iter()
        .filter(|pool| ["h100", "h200", "a10g"].contains(&pool.as_str()))
    {
        if service
            .queries()
            .pool(pool, &settings)
            .await?
            .hosts
            .contains(&planned.host)
        {
            service
                .close_hosts(
                    pool,
                    std::slice::from_ref(&planned.host),
                    &maintenance,
                    &settings,
                )
                .await?;
        }
    }
    Ok(())
}

/// Lambda and SQS.
struct Lambda {
    world: Arc<World>,
    /// Warm instances, and whether each is running.
    instances: Mutex<Vec<(Arc<Instance>, bool)>>,
    /// Messages that are visible.
    inbox: Mutex<Vec<Queued>>,
}

#[derive(Debug)]
struct Queued {
    sent: Sent,
    deliveries: u32,
    /// Those in which nothing gave it a reason to fail. Only they count towards the dead-letter
    /// queue.
    fair_deliveries: u32,
}

struct Instance {
    engine: Engine,
    link: Arc<Link>,
}

impl Lambda {
    fn is_idle(&self) -> bool {
        lock(&self.instances)
            .iter()
            .all(|(_, is_running)| !is_running)
    }

    fn take_instance(&self) -> Arc<Instance> {
        let mut instances = lock(&self.instances);
        if let Some((instance, is_running)) =
            instances.iter_mut().find(|(_, is_running)| !is_running)
        {
            *is_running = true;
            return Arc::clone(instance);
        }
        let world = Arc::clone(&self.world);
        let link = Arc::new(Link::new(Arc::clone(&world), instances.len()));
        let mut service = ReservationService::new(link.clone(), link.clone(), link.clone());
        service.bucket = Some(Arc::new(MemoryBucket::default()));
        service.topic = Some(link.clone());
        service.clock = Arc::new(move || world.now());
        let instance = Arc::new(Instance {
            engine: Engine {
                webhook_client: Some(link.clone()),
                ..Engine::new(service, link.clone())
            },
            link,
        });
        instances.push((Arc::clone(&instance), true));
        instance
    }

    /// The invocation's result, or `None` if it crashed.
    async fn invoke<T>(
        &self,
        Instance { link, .. }: &Instance,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let outcome = match select(pin!(link.crashed.notified()), pin!(work)).await {
            Either::Left(_) => None,
            Either::Right((result, _)) => Some(result),
        };
        lock(&self.world.checker).invocation_ended(link.instance);
        lock(&self.instances)[link.instance].1 = false;
        outcome
    }

    async fn reconcile(self: Arc<Self>, trigger: Trigger) {
        let instance = self.take_instance();
        self.world
            .log(|| format!("#{} reconciles: {trigger:?}", instance.link.instance));
        if let Some(Err(error)) = self
            .invoke(&instance, instance.engine.reconcile(trigger, WATCH))
            .await
        {
            self.world
                .log(|| format!("#{} fails: {}", instance.link.instance, with_causes(&error)));
        }
    }

    /// Delivers a message at its time or late, and once, never or several times.
    async fn send(self: Arc<Self>, sent: Sent) {
        sleep(sent.at).await;
        let world = &self.world;
        if world.strikes("fault: a lost message", 0.02) {
            return;
        }
        let copies = 1
            + (0..2)
                .filter(|_| world.strikes("fault: a repeated message", 0.2))
                .count();
        let deliver = async |_| {
            world
                .pass(if world.strikes("fault: a late message", 0.2) {
                    0..200_000
                } else {
                    0..40
                })
                .await;
            lock(&self.inbox).push(Queued {
                sent: sent.clone(),
                deliveries: 0,
                fair_deliveries: 0,
            });
            self.poll().await;
        };
        futures::future::join_all((0..copies).map(deliver)).await;
    }

    /// Takes what is visible as one batch, and goes on until none of it is left on the queue.
    async fn poll(&self) {
        self.world.pass(0..30).await;
        let mut batch = std::mem::take(&mut *lock(&self.inbox));
        while !batch.is_empty() {
            batch.iter_mut().for_each(|queued| queued.deliveries += 1);
            let delivery = |Queued {
                                sent, deliveries, ..
                            }: &Queued| Delivery {
                message_id: sent.message_id.clone().into(),
                sender: Some(sent.sender.into()),
                body: sent.body(),
                receive_count: self
                    .world
                    .sabotage
                    .map_or(*deliveries, |sabotage| sabotage.receive_count(*deliveries)),
            };
            let deliveries: Vec<_> = batch.iter().map(delivery).collect();
            let instance = self.take_instance();
            self.world
                .log(|| format!("#{} processes {batch:?}", instance.link.instance));
            batch
                .iter()
                .for_each(|queued| lock(&self.world.checker).delivered(&queued.sent));
            let began_fair = self.is_fair();
            let failed = self
                .invoke(&instance, instance.engine.process(&deliveries))
                .await
                .and_then(Result::ok);
            batch.retain_mut(
                |Queued {
                     sent,
                     deliveries,
                     fair_deliveries,
                 }| {
                    let comes_back = failed
                        .as_ref()
                        .is_none_or(|failed| failed.iter().any(|id| *id == sent.message_id));
                    *fair_deliveries += u32::from(began_fair && self.is_fair());
                    let stays = comes_back && *fair_deliveries <= 2;
                    if !stays {
                        lock(&self.world.checker).left_the_queue(sent, *deliveries, comes_back);
                    }
                    stays
                },
            );
            self.world.pass(5_000..40_000).await;
        }
    }

    /// Whether a message can be expected to be handled now.
    fn is_fair(&self) -> bool {
        !self.world.is_stormy()
            && !self.world.has(&Kind::Outage)
            && !lock(&self.world.checker).has_bad_item()
    }
}
