//! CloudWatch's embedded metric format: a line of the log becomes a metric, with no call and no
//! permission.

use std::io::{self, Write};
use std::sync::Arc;

use berth_core::metrics::Metric;
use berth_engine::MetricsSink;
use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) fn to_standard_output(installation: String) -> MetricsSink {
    Arc::new(move |pool, figures| {
        drop(writeln!(
            io::stdout(),
            "{}",
            line(&installation, pool, figures)
        ))
    })
}

fn line(installation: &str, pool: Option<&str>, figures: &[(Metric, f64)]) -> Value {
    let mut line = json!({"Installation": installation});
    let mut dimensions = vec!["Installation"];
    if let Some(pool) = pool {
        line["Pool"] = pool.into();
        dimensions.push("Pool");
    }
    let mut declared = Vec::new();
    for (metric, value) in figures {
        let is_time = matches!(
            metric,
            Metric::WaitSeconds | Metric::ReadySeconds | Metric::OverdueSeconds
        );
        let unit = if is_time { "Seconds" } else { "Count" };
        declared.push(json!({"Name": metric.to_string(), "Unit": unit}));
        line[metric.to_string()] = json!(value);
    }
    let directive = json!({"Namespace": "berth", "Dimensions": [dimensions], "Metrics": declared});
    line["_aws"] =
        json!({"Timestamp": Timestamp::now().as_millisecond(), "CloudWatchMetrics": [directive]});
    line
}
