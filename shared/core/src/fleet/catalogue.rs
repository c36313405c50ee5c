//! Instance types, and what the names in a request mean.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use serde::Deserialize;

use super::mig::{self, SLICES_PER_GPU, mig_slices};
use crate::facts::{Refusal, RequestError};
use crate::ids::PoolName;
use crate::names::is_label_value;
use crate::text::{nearest, quoted};
use crate::variables;

const BUILT_IN: &str = include_str!("../../catalogue.toml");

/// Images that serve types which another key once served, with that key. Settings that change it
/// change these too.
const SPLIT_IMAGES: [(&str, &str); 2] = [("volta", "cuda12"), ("cpu-x86", "cpu")];

/// The built-in catalogue with the operator's changes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalogue {
    images: BTreeMap<String, Image>,
    mig: BTreeMap<String, Vec<String>>,
    types: BTreeMap<String, InstanceType>,
}

/// One row of the catalogue.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstanceType {
    /// The GPU model or CPU type. It also names the pool.
    pub model: PoolName,
    /// Physical GPUs.
    pub gpus: u32,
    #[serde(default)]
    pub vcpus: u32,
    #[serde(default)]
    pub memory_gib: u32,
    /// The most EFA devices that it can have.
    pub efa: u32,
    /// The fewest that AWS advises attaching, where that is less than `efa`.
    efa_advised: Option<u32>,
    image: String,
    mig: Option<String>,
    /// The MIG profile that is a whole GPU. Without one, a GPU is taken to have seven slices.
    #[serde(skip)]
    largest_profile: Option<String>,
}

/// A default image, with the variables that this image needs.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Image {
    pub reference: String,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

/// What a request's `gpu_type` means.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    /// The name in its usual spelling.
    pub name: String,
    pub pool: PoolName,
    /// Set when the request named one.
    pub instance_type: Option<String>,
    pub device: Device,
    /// For MIG on a GPU that has fewer than the usual seven compute slices.
    pub unusual_slices_per_gpu: Option<NonZeroU32>,
}

/// What `gpu_count` counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Device {
    #[default]
    Gpu,
    /// A size (`1g`) or a whole profile (`1g.20gb`).
    Mig(String),
    /// No GPU: the reservation takes a whole CPU host.
    Cpu,
}

/// A fault in the catalogue.
#[derive(Debug, thiserror::Error)]
pub enum CatalogueError {
    #[error(transparent)]
    Syntax(#[from] toml::de::Error),
    #[error("catalogue.{}: {}", .0.path(), .0.inner().message())]
    Shape(#[from] serde_path_to_error::Error<toml::de::Error>),
    #[error("catalogue.{0}: {1}")]
    Value(String, String),
}

impl Catalogue {
    /// The built-in catalogue with `changes` laid over it, value by value.
    pub(crate) fn with(mut changes: toml::Table) -> Result<Self, CatalogueError> {
        if let Some(toml::Value::Table(images)) = changes.get_mut("images") {
            for (split, original) in SPLIT_IMAGES {
                if let Some(change) = images.get(original).cloned() {
                    images.entry(split).or_insert(change);
                }
            }
        }
        let mut table: toml::Table = BUILT_IN.parse()?;
        let built_in: BTreeMap<String, Vec<String>> = table
            .get("mig")
            .cloned()
            .map_or(Ok(BTreeMap::new()), toml::Value::try_into)?;
        overlay(&mut table, changes);
        let mut catalogue: Self = serde_path_to_error::deserialize(table)?;
        for row in catalogue.types.values_mut() {
            // Settings may list only the profiles in use, so their largest need not be a whole GPU.
            let profiles = row
                .mig
                .iter()
                .filter_map(|name| built_in.get(name))
                .flatten();
            row.largest_profile = profiles.max_by_key(|profile| mig_slices(profile)).cloned();
        }
        for (name, row) in &catalogue.types {
            if let Some(fault) = catalogue.fault_in(name, row) {
                return Err(CatalogueError::Value(
                    format!("types.{}", quoted(name)),
                    fault.to_owned(),
                ));
            }
        }
        for (name, image) in &catalogue.images {
            if let Err(error) = variables::check(&image.env) {
                let fault = Refusal::from(error).to_string();
                return Err(CatalogueError::Value(
                    format!("images.{}", quoted(name)),
                    fault,
                ));
            }
        }
        Ok(catalogue)
    }

    fn fault_in(&self, name: &str, row: &InstanceType) -> Option<&'static str> {
        let plain = |name: &str| is_label_value(name) && name == name.to_lowercase();
        let profiles = self.mig_profiles(row);
        let mixes_cpu_and_gpu =
            |other: &InstanceType| other.model == row.model && (other.gpus == 0) != (row.gpus == 0);
        [
            (
                !plain(name) || name.starts_with("ml."),
                "write the instance type in lower case, without \"ml.\"",
            ),
            (
                !plain(&row.model) || row.model.contains("-mig-"),
                "model must be a short lower-case name, like \"h100\"",
            ),
            (
                row.gpus > 1024 || row.efa > 1024,
                "gpus and efa must be 1024 at most",
            ),
            (
                !self.images.contains_key(&row.image),
                "image must name an entry of [catalogue.images]",
            ),
            (
                row.mig.is_some() && profiles.is_empty(),
                "mig must name an entry of [catalogue.mig]",
            ),
            (
                profiles.iter().any(|profile| mig_slices(profile).is_none()),
                "MIG profiles look like \"1g.10gb\"",
            ),
            (
                self.types.values().any(mixes_cpu_and_gpu),
                "a model cannot have types both with and without GPUs",
            ),
        ]
        .into_iter()
        .find_map(|(wrong, fault)| wrong.then_some(fault))
    }

    /// Every row, by instance type.
    pub fn types(&self) -> impl Iterator<Item = (&str, &InstanceType)> {
        self.types.iter().map(|(name, row)| (name.as_str(), row))
    }

    /// The row for an instance type, with or without HyperPod's `ml.`.
    pub fn get(&self, instance_type: &str) -> Option<&InstanceType> {
        self.types.get(ec2_name(instance_type))
    }

    /// Every default image, by its key.
    pub(crate) fn images(&self) -> impl Iterator<Item = (&String, &Image)> {
        self.images.iter()
    }

    /// The name of every pool.
    pub fn pools(&self) -> BTreeSet<PoolName> {
        self.types.values().map(|row| row.model.clone()).collect()
    }

    /// The image for a request that names none.
    pub fn default_image(&self, row: &InstanceType) -> Option<&Image> {
        self.images.get(&row.image)
    }

    /// The MIG profiles that the row's GPUs support.
    pub fn mig_profiles(&self, row: &InstanceType) -> &[String] {
        row.mig
            .as_ref()
            .and_then(|name| self.mig.get(name))
            .map_or(&[], Vec::as_slice)
    }

    /// The profile that a size such as `1g` means on this row.
    pub fn mig_profile(&self, row: &InstanceType, size: &str) -> Option<&str> {
        let means = |profile: &&String| *profile == size || profile.split('.').next() == Some(size);
        self.mig_profiles(row)
            .iter()
            .find(means)
            .map(String::as_str)
    }

    /// The rows that can serve a kind.
    pub fn rows_for<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a InstanceType> {
        self.types()
            .filter(move |(name, row)| self.serves(kind, name, row))
            .map(|(_, row)| row)
    }

    pub(crate) fn serves(&self, kind: &Kind, instance_type: &str, row: &InstanceType) -> bool {
        row.model == kind.pool
            && kind
                .instance_type
                .as_deref()
                .is_none_or(|wanted| wanted == instance_type)
            && !matches!(&kind.device, Device::Mig(size) if self.mig_profile(row, size).is_none())
    }

    /// Reads a request's `gpu_type`, in any letter case and with any spaces.
    pub fn resolve(&self, gpu_type: &str) -> Result<Kind, Refusal> {
        let normalized: String = gpu_type.to_lowercase().split_whitespace().collect();
        let name = ec2_name(&normalized);
        let (pool, mig_size) = name
            .split_once("-mig-")
            .map_or((name, None), |(pool, size)| (pool, Some(size)));
        let named_row = self.types.get(name);
        named_row
            .or_else(|| self.types.values().find(|row| row.model == pool))
            .map(|row| Kind {
                name: name.to_owned(),
                pool: row.model.clone(),
                instance_type: named_row.map(|_| name.to_owned()),
                device: match mig_size {
                    Some(size) => Device::Mig(size.to_owned()),
                    None if row.gpus == 0 => Device::Cpu,
                    None => Device::Gpu,
                },
                unusual_slices_per_gpu: NonZeroU32::new(row.slices_per_gpu())
                    .filter(|slices| mig_size.is_some() && slices.get() != SLICES_PER_GPU),
            })
            .filter(|kind| self.rows_for(kind).next().is_some())
            .ok_or_else(|| self.unknown_type(gpu_type, name).into())
    }

    fn unknown_type(&self, typed: &str, name: &str) -> RequestError {
        let mig_names = self.types.values().flat_map(|row| {
            let sizes = self
                .mig_profiles(row)
                .iter()
                .flat_map(|profile| [&profile[..2], profile]);
            sizes.map(|size| format!("{}-mig-{size}", row.model))
        });
        let models: Vec<_> = self.pools().into_iter().map(String::from).collect();
        let known = models
            .iter()
            .chain(self.types.keys())
            .cloned()
            .chain(mig_names);
        let nearest = nearest(name, known);
        RequestError::UnknownType {
            typed: typed.to_owned(),
            nearest,
            models,
        }
    }
}

impl InstanceType {
    /// The compute slices of one of its GPUs: 7, 4 or 2.
    pub fn slices_per_gpu(&self) -> u32 {
        mig::slices_per_gpu(self.largest_profile.as_deref())
    }

    /// What one device weighs when a host is shared out. `device` is its key in the host's devices.
    pub(crate) fn weight(&self, device: &str) -> u32 {
        mig::weight(device, self.largest_profile.as_deref())
    }

    /// With this many EFA devices, a host of this type is set up as AWS advises.
    pub fn enough_efa(&self) -> u32 {
        self.efa_advised
            .map_or(self.efa, |advised| advised.min(self.efa))
    }
}

impl Kind {
    /// The compute slices in a whole GPU, in the unit of [`Device::slices`].
    pub fn slices_per_gpu(&self) -> u32 {
        self.unusual_slices_per_gpu
            .map_or(SLICES_PER_GPU, NonZeroU32::get)
    }
}

impl Device {
    /// The compute slices in one such device.
    pub fn slices(&self) -> u32 {
        match self {
            Self::Gpu => SLICES_PER_GPU,
            Self::Mig(size) => mig_slices(size).unwrap_or(SLICES_PER_GPU),
            Self::Cpu => 0,
        }
    }
}

/// An instance type without HyperPod's prefix.
pub fn ec2_name(instance_type: &str) -> &str {
    instance_type.strip_prefix("ml.").unwrap_or(instance_type)
}

fn overlay(base: &mut toml::Table, changes: toml::Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(change)) => overlay(inner, change),
            (_, change) => drop(base.insert(key, change)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Code;

    fn catalogue(changes: &str) -> Result<Catalogue, CatalogueError> {
        Catalogue::with(changes.parse().unwrap())
    }

    #[test]
    fn the_efa_count_follows_the_instance_type_not_the_model() {
        let catalogue = catalogue("").unwrap();
        let counts = [
            "p5e.48xlarge",
            "p5en.48xlarge",
            "p6-b200.48xlarge",
            "ml.p6-b300.48xlarge",
            "g5.xlarge",
        ]
        .map(|name| catalogue.get(name).unwrap().efa);
        assert_eq!(counts, [32, 16, 8, 16, 0]);
        assert_eq!(catalogue.types().count(), 64);
    }

    #[test]
    fn names_are_read_in_any_case_and_spacing() {
        let catalogue = catalogue("").unwrap();
        for (typed, name, pool, device) in [
            (" H100\t", "h100", "h100", Device::Gpu),
            ("RTX PRO 6000", "rtxpro6000", "rtxpro6000", Device::Gpu),
            ("ML.G5.12xlarge", "g5.12xlarge", "a10g", Device::Gpu),
            (
                "h100-MIG-1g",
                "h100-mig-1g",
                "h100",
                Device::Mig("1g".into()),
            ),
            (
                "b200-mig-1g.45gb",
                "b200-mig-1g.45gb",
                "b200",
                Device::Mig("1g.45gb".into()),
            ),
            ("c7g.8xlarge", "c7g.8xlarge", "cpu-arm", Device::Cpu),
        ] {
            let kind = catalogue.resolve(typed).unwrap();
            assert_eq!(
                (kind.name.as_str(), kind.pool.as_str(), kind.device),
                (name, pool, device)
            );
        }
    }

    #[test]
    fn an_unknown_name_gets_the_nearest_known_one() {
        let catalogue = catalogue("").unwrap();
        for (typed, meant) in [
            ("h10O", "h100"),
            ("p5.48xlage", "p5.48xlarge"),
            ("h100-mig-5g", "h100-mig-1g"),
        ] {
            let note = catalogue.resolve(typed).unwrap_err().note();
            assert!(
                note.message.contains(&format!("mean \"{meant}\"")),
                "{note}"
            );
        }
        assert_eq!(
            catalogue.resolve("t4-mig-1g").unwrap_err().code(),
            Code::UnknownType
        );
    }

    #[test]
    fn settings_override_one_value_or_add_a_row() {
        let catalogue = catalogue(
            r#"types."p5.48xlarge".efa = 16
               types."p7.48xlarge" = { model = "r100", gpus = 8, efa = 8, image = "cuda13" }"#,
        )
        .unwrap();
        let p5 = catalogue.get("p5.48xlarge").unwrap();
        assert_eq!((p5.efa, p5.gpus), (16, 8));
        assert_eq!(catalogue.resolve("r100").unwrap().pool, "r100");
    }

    #[test]
    fn settings_that_replace_an_image_reach_every_type_that_its_key_ever_served() {
        let images = |changes: &str| {
            let catalogue = catalogue(changes).unwrap();
            let image = |name| {
                catalogue
                    .default_image(catalogue.get(name).unwrap())
                    .unwrap()
                    .reference
                    .clone()
            };
            ["p5.48xlarge", "p3dn.24xlarge", "c7i.8xlarge", "c7g.8xlarge"].map(image)
        };
        let changes = "images.cuda12.reference = 'gpu'\nimages.cpu.reference = 'cpu'";
        assert_eq!(images(changes), ["gpu", "gpu", "cpu", "cpu"]);
        assert_eq!(
            images(&format!("{changes}\nimages.volta.reference = 'old'"))[..2],
            ["gpu", "old"]
        );
        assert!(images("")[0].contains("pytorch") && images("")[1].contains("cu128"));
    }

    #[test]
    fn a_shortened_list_of_profiles_does_not_change_what_a_whole_gpu_is() {
        let changes = "mig = { 80gb = ['1g.10gb'], 96gb = ['1g.24gb'], own = ['1g.5gb'] \
                       }\ntypes.'p4d.24xlarge'.mig = 'own'";
        let catalogue = catalogue(changes).unwrap();
        let slices = ["p5.48xlarge", "g7e.2xlarge", "p4d.24xlarge"]
            .map(|name| catalogue.get(name).unwrap().slices_per_gpu());
        assert_eq!(slices, [7, 4, 7]);
    }

    #[test]
    fn a_faulty_row_is_named() {
        for (changes, fault) in [
            (r#"types."p7.48xlarge".gpus = 8"#, "missing field `model`"),
            (
                r#"types."p5.48xlarge".image = "cuda99""#,
                "\"p5.48xlarge\": image must name",
            ),
            (r#"mig.80gb = ["é"]"#, "MIG profiles look like"),
        ] {
            let error = catalogue(changes).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
