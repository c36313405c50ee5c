//! One type for each kind of id, so that the compiler refuses an owner where a reservation is
//! meant.
//!
//! An id reads as a `str`. It is not validated here, because stored ids must always open.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl PartialEq<str> for $name {
            fn eq(&self, text: &str) -> bool {
                self.0 == text
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, text: &&str) -> bool {
                self.0 == *text
            }
        }

        impl PartialEq<String> for $name {
            fn eq(&self, text: &String) -> bool {
                self.0 == *text
            }
        }

        impl PartialEq<$name> for &str {
            fn eq(&self, id: &$name) -> bool {
                *self == id.0
            }
        }

        impl PartialEq<$name> for String {
            fn eq(&self, id: &$name) -> bool {
                *self == id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(&self.0, formatter)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                fmt::Debug::fmt(&self.0, formatter)
            }
        }
    };
}

id! {
    /// A reservation's whole id.
    ReservationId
}
id! {
    /// The id that AWS gives a sender, or `user:NAME` for a user whom a trusted sender names.
    OwnerId
}
id! {
    /// A GPU model or a CPU type. A pool is all the hosts of one model.
    PoolName
}
id! {
    /// A Kubernetes node's name.
    HostName
}
id! {
    /// SQS's message id, or the API's equivalent. Every copy of a message has the same id.
    MessageId
}

id! {
    /// A job's whole id.
    JobId
}

impl JobId {
    /// The id of a job whose message has none. A repeat of the message gets the same id.
    pub fn derived_from(message_id: &MessageId) -> Self {
        Self(ReservationId::derived_from(message_id).0)
    }

    /// The first eight characters of a UUID, and any other id whole.
    pub fn short(&self) -> &str {
        short(self)
    }
}

impl ReservationId {
    /// The id of a reservation whose request has none. A repeat of the message gets the same id.
    pub fn derived_from(message_id: &MessageId) -> Self {
        Self(Uuid::new_v5(&Uuid::NAMESPACE_OID, message_id.as_bytes()).to_string())
    }

    /// The first eight characters of a UUID, and any other id whole.
    pub fn short(&self) -> &str {
        short(self)
    }
}

fn short(id: &str) -> &str {
    id.get(..8)
        .filter(|_| Uuid::try_parse(id).is_ok())
        .unwrap_or(id)
}

/// A disk's name is unique only among its owner's disks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DiskId {
    pub owner: OwnerId,
    pub name: String,
}
