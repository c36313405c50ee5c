//! A URL and a stack that may belong to different installations.

use serde_json::json;

use crate::Api;

#[test]
fn a_typed_stack_that_the_variable_overrules_is_reported() {
    let api = Api::start(|_| json!({"disks": []}));

    let ran = api.berth("disk list --stack staging");

    assert_eq!(ran.status, Some(0), "{ran:?}");
    assert!(
        ran.err
            .contains("go to BERTH_URL, not to the stack staging"),
        "{ran:?}"
    );
    assert_eq!(api.berth("disk list").err, "");
}

#[test]
fn a_command_that_ignores_the_url_says_which_stack_it_uses() {
    let api = Api::start(|_| {
        "<member><OutputKey>ApiUrl</OutputKey><OutputValue>the-url</OutputValue></member>".into()
    });

    let ran = api.berth("config show");

    assert!(
        ran.err
            .contains("uses the stack berth, whose API is the-url and not"),
        "{ran:?}"
    );
}
