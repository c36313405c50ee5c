//! What a host costs.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::fleet::catalogue::{Catalogue, ec2_name};

const HIGHEST_PRICE: f64 = 1e9;

/// The price of one host for an hour, by instance type, in the currency of the operator's bill.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Prices(BTreeMap<String, Price>);

/// Without quotes, TOML reads the dot in a type's name as the start of a table.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "a price is a number, and its type goes in quotes: \"p5.48xlarge\" = 55.04"
)]
enum Price {
    Hourly(f64),
}

impl Prices {
    /// A type may be named with or without HyperPod's `ml.`.
    pub fn of(&self, instance_type: &str) -> Option<f64> {
        let found = self
            .0
            .iter()
            .find(|(name, _)| ec2_name(name) == instance_type);
        found.map(|(_, Price::Hourly(price))| *price)
    }

    pub(super) fn unknown_type(&self, catalogue: &Catalogue) -> Option<&str> {
        self.0
            .keys()
            .map(String::as_str)
            .find(|name| catalogue.get(name).is_none())
    }

    pub(super) fn faults(&self) -> [(bool, &'static str); 2] {
        [
            (
                self.0
                    .keys()
                    .any(|name| name != ec2_name(name) && self.0.contains_key(ec2_name(name))),
                "prices names a type both with and without ml., and berth takes them for the \
                 same: remove one",
            ),
            (
                self.0
                    .values()
                    .any(|Price::Hourly(price)| !(0.0..=HIGHEST_PRICE).contains(price)),
                "each of the prices must be a number from 0 to 1,000,000,000, for one host and \
                 one hour",
            ),
        ]
    }
}
