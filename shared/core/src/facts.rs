//! What decisions have to say, as enums with data. [`crate::explain`] turns them into sentences.
//!
//! A variant holds a finished sentence only where that comes from storage or from another crate, as
//! in `Rendered` and `Paused`.

mod calendar;
mod efa;
mod event;
mod failure;
mod few;
mod job;
mod note;
mod notify;
mod obstacle;
mod refusal;
mod status;
mod wait;
mod warning;

pub use self::calendar::{Alternative, BookingError, MoveCause};
pub use self::efa::{
    EfaDoubt, EfaFault, EfaProof, EfaVerdict, FallbackCause, Link, LinkDoubt, NoEfa,
};
pub use self::event::Event;
pub use self::failure::{DiskLoss, Failure, QuarantineCause};
pub use self::few::Few;
pub(crate) use self::few::keep_each_kind;
pub use self::job::{JobError, JobNews, JobStop, Tally};
pub use self::note::{Code, Note};
pub use self::notify::NotifyError;
pub use self::obstacle::{Obstacle, ObstacleCause};
pub use self::refusal::{
    AccessError, ChangeError, DiskError, Expected, Found, KeyError, LabelFault, MessageError,
    Refusal, RequestError, RequiredField, UnusableKey, VariableFault,
};
pub use self::status::{Progress, Stage, Status};
pub use self::wait::{Delay, HostGroup, Unit, WaitReason, Wanted};
pub use self::warning::{HostTrouble, OtherHolder, VariableDoubt, Warning};
