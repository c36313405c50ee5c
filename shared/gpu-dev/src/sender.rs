//! The user name under which the client lists a sender's reservations.

use berth_core::facts::Refusal;
use berth_core::identity::Caller;

use crate::explain::ClientRefusal;

/// Gives the caller the name under which the client will look for its rows. It is an error to have
/// claimed another.
///
/// The client's name for a role is its session's. Any other name would put a stranger's pod in that
/// user's list.
pub(crate) fn use_listed_name(caller: &mut Caller, sender_id: &str) -> Result<(), Refusal> {
    let is_plain = |name: &str| {
        name.len() <= 128
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_+=,.@-".contains(c))
    };
    let name = match sender_id.split_once(':') {
        Some((_, session)) if caller.owner == sender_id => session,
        _ if is_plain(&caller.user_id) => return Ok(()),
        _ => "unknown",
    };
    let claimed = std::mem::replace(&mut caller.user_id, name.to_owned());
    if claimed == name {
        Ok(())
    } else {
        Err(ClientRefusal::NotSendersName { user_id: claimed }.into())
    }
}
