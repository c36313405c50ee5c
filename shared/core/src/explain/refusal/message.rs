//! Refusals of malformed messages.

use crate::facts::{Code, Expected, Found, LabelFault, MessageError, RequiredField, VariableFault};
use crate::text::{quoted, shortened, span};

pub(super) fn explain(error: &MessageError) -> (Code, String) {
    let code = match error {
        MessageError::TooLarge
        | MessageError::TooManyLabels { .. }
        | MessageError::TooManyVariables { .. } => Code::OverLimit,
        MessageError::UnknownKind { .. } => Code::UnknownKind,
        MessageError::UnknownField { .. } => Code::UnknownField,
        _ => Code::InvalidRequest,
    };
    (code, sentence(error))
}

fn sentence(error: &MessageError) -> String {
    match error {
        MessageError::TooLarge => {
            "The message is over 1 MiB, which is all that SQS carries. Send less.".to_owned()
        }
        MessageError::NotJson { cause } => format!("The message is not JSON: {cause}."),
        MessageError::NotAnObject => {
            "The message is not a JSON object. Send one at a time.".to_owned()
        }
        MessageError::RepeatedKeyOrTooDeep { cause } => {
            format!("In the message, {cause}. Remove the extra part.")
        }
        MessageError::UnknownKind { kind, disk_kinds } => format!(
            "{} is not a kind of message. type is reservation, cancellation, extend, add_user, \
             remove_user, keep, replace, promote, shorten, job, job_cancellation, {}; the hardware \
             goes in gpu_type.",
            quoted(kind),
            disk_kinds.join(", ")
        ),
        MessageError::UnknownField { name, nearest } => match nearest {
            Some(nearest) => format!("{} is not a field. Did you mean {nearest}?", quoted(name)),
            None => format!("{} is not a field. Leave it out.", quoted(name)),
        },
        MessageError::Missing(field) => format!("{field} is missing. Give {}.", meaning(*field)),
        MessageError::ContradictsRoute { field, expected } => {
            format!(
                "{field} can only be {} here. Leave it out.",
                quoted(expected)
            )
        }
        MessageError::AliasesDiffer { first, second } => {
            format!("{first} and {second} mean the same but differ. Give only one.")
        }
        MessageError::Exclusive { first, second } => {
            format!("{first} and {second} do not go together. Give only one.")
        }
        MessageError::MinAboveDuration { min, duration } => format!(
            "min_duration_hours is {}, which is more than the lease of {}. Lower it, or raise \
             duration_hours.",
            span(*min),
            span(*duration)
        ),
        MessageError::WrongType {
            field,
            expected,
            found,
        } => {
            format!(
                "{field} must be {}, not {}.",
                expected_value(*expected),
                found_value(found)
            )
        }
        MessageError::NotAListOfStrings { field } => format!("{field} must be a list of strings."),
        MessageError::NotAMap { field } => {
            format!("{field} must be an object, such as {{\"NAME\": \"value\"}}.")
        }
        MessageError::MapValueNotText { field, key } => {
            format!("{field} {} must be text. Put it in quotes.", quoted(key))
        }
        MessageError::BadId { id, longest } => format!(
            "reservation_id {} must be 1 to {longest} letters, digits and -_. with a letter or \
             digit at each end. Use a UUID, or leave it out.",
            quoted(id)
        ),
        MessageError::BadDiskName { name } => {
            format!(
                "{} is no name for a disk. Use 1 to 63 letters, digits, - and _.",
                quoted(name)
            )
        }
        MessageError::TooManyLabels { most } => {
            format!("node_labels holds at most {most} labels. Give fewer.")
        }
        MessageError::BadLabel { key, fault } => {
            format!("node_labels {} {}", quoted(key), label_fault(*fault))
        }
        MessageError::TooManyVariables { most, most_kib } => format!(
            "env holds at most {most} variables and {most_kib} KiB. Copy larger data as files \
             once you are in."
        ),
        MessageError::BadVariable { name, fault } => {
            format!("env {} {}.", quoted(name), variable_fault(*fault))
        }
    }
}

fn meaning(field: RequiredField) -> &'static str {
    match field {
        RequiredField::ReservationId => "the reservation's id, or its start",
        RequiredField::JobId => "the job's whole id",
        RequiredField::GpuType => "a model such as \"h100\"",
        RequiredField::ExtensionHours => "the hours to add",
        RequiredField::Reason => "the reason, which the owner is shown",
        RequiredField::DiskName => "the disk's name",
        RequiredField::SourceDisk => "the disk to copy",
        RequiredField::SizeGib => "the size that the disk is to have, in GiB",
        RequiredField::NewOwner => "their name, or the UserId that AWS has for them",
    }
}

fn expected_value(expected: Expected) -> &'static str {
    match expected {
        Expected::ShortText => "text of 512 bytes at most",
        Expected::Count => "a whole number, such as 1 or 8",
        Expected::Hours => "a number of hours above 0, such as 4 or 0.5",
        Expected::Time => "a time with its zone, such as \"2027-01-04T09:00:00Z\"",
        Expected::Flag => "true or false",
        Expected::EfaMode => "\"auto\", \"required\" or \"off\"",
        Expected::Placement => "\"soonest\" or \"nearest\"",
        Expected::HostNames => "a list of at most 128 hosts' names, as `berth hosts` shows them",
        Expected::ImageReference => "an image's reference, such as \"team/train:1.2\"",
    }
}

fn found_value(found: &Found) -> String {
    match found {
        Found::List => "a list".to_owned(),
        Found::Object => "an object".to_owned(),
        Found::Scalar(json) => shortened(json, 80),
    }
}

fn label_fault(fault: LabelFault) -> &'static str {
    match fault {
        LabelFault::BadKey => {
            "is not a Kubernetes label key. Give up to 63 letters, digits and -_., after an \
             optional prefix such as example.com/."
        }
        LabelFault::BadValue => {
            "is not a Kubernetes label. A value has up to 63 letters, digits and -_."
        }
        LabelFault::NotKept => {
            "is a beta, feature-discovery or timestamp label, which berth does not keep. Use \
             another."
        }
    }
}

fn variable_fault(fault: VariableFault) -> &'static str {
    match fault {
        VariableFault::BadName => {
            "is not a variable's name. Use up to 200 letters, digits and _, and do not begin with \
             a digit"
        }
        VariableFault::SelectsDevices => {
            "would expose GPUs that are not yours. Remove it; CUDA_VISIBLE_DEVICES chooses among \
             your own"
        }
        VariableFault::Reserved => "begins with BERTH_, which berth keeps for itself. Rename it",
        VariableFault::HoldsNul => "holds a NUL character, which no variable can. Remove it",
    }
}
