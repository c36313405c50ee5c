//! The mapping between a domain type and its stored shape.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use berth_core::facts::Note;
use berth_core::fleet::image::ImageKey;
use berth_core::ids::{HostName, JobId, OwnerId, PoolName, ReservationId};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A type that can be stored.
pub trait Persist: Sized {
    type Shape: Serialize + DeserializeOwned;

    fn to_shape(&self) -> Self::Shape;

    fn from_shape(shape: Self::Shape) -> Result<Self, Impossible>;
}

/// The stored fields contradict each other, as in an active reservation without hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Impossible;

/// A value as it would be stored.
pub fn to_json(value: &impl Persist) -> Value {
    serde_json::json!(value.to_shape())
}

/// The value that an item's body holds, if it holds one of this type.
pub fn from_json<T: Persist>(body: &str) -> Option<T> {
    T::from_shape(serde_json::from_str(body).ok()?).ok()
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For types whose own serde form is the stored format.
#[macro_export]
macro_rules! stored_as_is {
    ($($type:ty),* $(,)?) => {$(
        impl $crate::schema::Persist for $type {
            type Shape = Self;

            fn to_shape(&self) -> Self {
                self.clone()
            }

            fn from_shape(shape: Self) -> Result<Self, $crate::schema::Impossible> {
                Ok(shape)
            }
        }
    )*};
}

stored_as_is!(
    (),
    bool,
    u8,
    u16,
    u32,
    u64,
    NonZeroU32,
    String,
    (String, String),
    Timestamp,
    SignedDuration,
    Value
);
// Clients get a note in the same form, so that form is fixed already.
stored_as_is!(
    HostName,
    ImageKey,
    JobId,
    OwnerId,
    PoolName,
    ReservationId,
    Note,
    BTreeSet<String>,
    BTreeSet<u32>
);

impl<T: Persist> Persist for Option<T> {
    type Shape = Option<T::Shape>;

    fn to_shape(&self) -> Self::Shape {
        self.as_ref().map(T::to_shape)
    }

    fn from_shape(shape: Self::Shape) -> Result<Self, Impossible> {
        shape.map(T::from_shape).transpose()
    }
}

impl<T: Persist> Persist for Box<T> {
    type Shape = Box<T::Shape>;

    fn to_shape(&self) -> Self::Shape {
        Box::new(T::to_shape(self))
    }

    fn from_shape(shape: Self::Shape) -> Result<Self, Impossible> {
        T::from_shape(*shape).map(Box::new)
    }
}

impl<T: Persist> Persist for Vec<T> {
    type Shape = Vec<T::Shape>;

    fn to_shape(&self) -> Self::Shape {
        self.iter().map(T::to_shape).collect()
    }

    fn from_shape(shape: Self::Shape) -> Result<Self, Impossible> {
        shape.into_iter().map(T::from_shape).collect()
    }
}

impl<K: Clone + Ord + Serialize + DeserializeOwned, T: Persist> Persist for BTreeMap<K, T> {
    type Shape = BTreeMap<K, T::Shape>;

    fn to_shape(&self) -> Self::Shape {
        self.iter()
            .map(|(key, value)| (key.clone(), value.to_shape()))
            .collect()
    }

    fn from_shape(shape: Self::Shape) -> Result<Self, Impossible> {
        shape
            .into_iter()
            .map(|(key, value)| Ok((key, T::from_shape(value)?)))
            .collect()
    }
}

/// Declares the stored shape of a domain struct or enum, with lines of
/// `"stored name" => rust_name: Type`.
///
/// A field or a variant that is left out does not compile.
macro_rules! shape {
    (
        $(#[$attribute:meta])*
        struct $shape:ident for $domain:ident {
            $($(#[$field_attribute:meta])* $name:literal => $field:ident: $type:ty,)*
        }
    ) => {
        #[derive(PartialEq, serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub struct $shape {
            $(
                #[serde(rename = $name)]
                $(#[$field_attribute])*
                pub(super) $field: <$type as Persist>::Shape,
            )*
        }

        impl Persist for $domain {
            type Shape = $shape;

            fn to_shape(&self) -> $shape {
                $shape { $($field: self.$field.to_shape(),)* }
            }

            fn from_shape(shape: $shape) -> Result<Self, Impossible> {
                Ok(Self { $($field: Persist::from_shape(shape.$field)?,)* })
            }
        }
    };
    (
        $(#[$attribute:meta])*
        enum $shape:ident for $domain:ident {
            $(
                $(#[$variant_attribute:meta])*
                $name:literal => $variant:ident
                $(($value:ident: $value_type:ty))?
                $({ $($field_name:literal => $field:ident: $type:ty),* })?,
            )*
        }
    ) => {
        #[derive(PartialEq, serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub enum $shape {
            $(
                #[serde(rename = $name)]
                $(#[$variant_attribute])*
                $variant
                $((<$value_type as Persist>::Shape))?
                $({ $(#[serde(rename = $field_name)] $field: <$type as Persist>::Shape),* })?,
            )*
        }

        impl Persist for $domain {
            type Shape = $shape;

            fn to_shape(&self) -> $shape {
                match self {
                    $(Self::$variant $(($value))? $({ $($field),* })? => $shape::$variant
                        $(($value.to_shape()))?
                        $({ $($field: $field.to_shape()),* })?,)*
                }
            }

            fn from_shape(shape: $shape) -> Result<Self, Impossible> {
                Ok(match shape {
                    $($shape::$variant $(($value))? $({ $($field),* })? => Self::$variant
                        $((Persist::from_shape($value)?))?
                        $({ $($field: Persist::from_shape($field)?),* })?,)*
                })
            }
        }
    };
}

pub(super) use shape;
