use serde_json::json;

use super::*;
use crate::fixtures::{World, minutes};

fn change(email: Option<&str>, member: Option<&str>, events: Option<&[&str]>) -> PreferencesChange {
    PreferencesChange {
        email: email.map(str::to_owned),
        slack_member: member.map(str::to_owned),
        events: events.map(|names| names.iter().map(ToString::to_string).collect()),
    }
}

fn expiry() -> Notification {
    let mut world = World::h100(1, "");
    let record = world.active(json!({"gpu_count": 8}));
    Notification::of_event(&Event::Expired, "4.0", &record.summary, world.now).unwrap()
}

#[test]
fn a_change_leaves_alone_what_it_does_not_name() {
    let first = change(
        Some(" Ada@Example.com "),
        Some("U012AB3CD"),
        Some(&["ends-soon", "Idle"]),
    );
    let first = Preferences::default().changed(&first).unwrap();
    assert_eq!(first.email.as_deref(), Some("ada@example.com"));
    assert_eq!(first.events, Some([Kind::EndsSoon, Kind::Idle].into()));

    let second = first
        .changed(&change(Some(""), None, Some(&["all"])))
        .unwrap();
    assert_eq!(
        second,
        Preferences {
            slack_member: Some("U012AB3CD".into()),
            ..Preferences::default()
        }
    );
}

#[test]
fn nothing_but_one_address_one_member_and_known_events_is_taken() {
    let emails = [
        "ada",
        "ada@host",
        "a@b.c, d@e.f",
        "Ada <a@b.c>",
        "a@b..c",
        "https://b.c/@a.b",
    ];
    let members = [
        "!channel",
        "@ada",
        "U012AB3CD><!here",
        "S012AB3CD",
        "u012ab3cd",
        "U1",
    ];
    let changes = (emails
        .map(|email| change(Some(email), None, None))
        .into_iter())
    .chain(members.map(|member| change(None, Some(member), None)))
    .chain([change(None, None, Some(&["all", "redy"]))]);
    for change in changes {
        assert!(
            Preferences::default().changed(&change).is_err(),
            "{change:?}"
        );
    }
}

#[test]
fn the_operator_chooses_what_is_sent_and_the_owner_when_they_are_named() {
    let now = Timestamp::UNIX_EPOCH;
    let webhook = |events: Option<Kind>| Webhook {
        url: String::new(),
        format: WebhookFormat::Slack,
        events: events.map(|kind| [kind].into()),
    };
    let recipient = |notification: &Notification, sent: Option<Kind>, wanted: &str| {
        let owner = Preferences::default()
            .changed(&change(None, Some("U012AB3CD"), Some(&[wanted])))
            .unwrap();
        Some(
            Destination::Webhook("team", &webhook(sent))
                .address(notification, &owner, now)?
                .recipient
                .is_some(),
        )
    };
    assert_eq!(recipient(&expiry(), None, "ended"), Some(true));
    assert_eq!(recipient(&expiry(), None, "ready"), Some(false));
    assert_eq!(recipient(&expiry(), Some(Kind::Ready), "ended"), None);
    let test = Notification::test(&Caller::named("ada"), now);
    assert_eq!(recipient(&test, Some(Kind::Ready), "ready"), Some(true));
}

#[test]
fn a_minutes_tests_are_one_notification() {
    let test =
        |user, after| Notification::test(&Caller::named(user), Timestamp::UNIX_EPOCH + after);
    assert_eq!(test("ada", minutes(0)), test("ada", minutes(1) / 2));
    assert_ne!(test("ada", minutes(0)).id, test("ada", minutes(1)).id);
    assert_ne!(test("ada", minutes(0)).id, test("bob", minutes(0)).id);
}

#[test]
fn a_name_cannot_add_a_line_to_the_text() {
    let notification = Notification {
        name: Some("a\nb\u{1b}".into()),
        ..expiry()
    };
    assert_eq!(
        notification.text(),
        "dev, a\\nb\\u{1b} (r1): Its time ran out."
    );
}
