//! Ways of signing in to AWS, against a scripted STS.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

use super::*;

const ROLE: &str = "role_arn = arn:aws:iam::111122223333:role/gpus";
const OWN_KEYS: &str = "aws_access_key_id = AKIAOWN\naws_secret_access_key = secret";

fn aws_reply(request: &str) -> Value {
    let keys = "<Credentials><AccessKeyId>ASIAROLE</AccessKeyId><SecretAccessKey>s</\
                SecretAccessKey><SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</\
                Expiration></Credentials>";
    let Some((_, rest)) = request.split_once("Action=") else {
        return json!({"owner": "AROA:ada", "user_id": "ada", "is_admin": false, "warnings": []});
    };
    let action = rest.split('&').next().unwrap();
    let result = if action == "GetCallerIdentity" {
        "<Arn>arn:aws:iam::111122223333:user/ml/ada</Arn>"
    } else {
        keys
    };
    format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>").into()
}

/// A home with this AWS config file, and no keys in the environment.
struct Machine {
    home: TempDir,
    aws: Api,
}

impl Machine {
    fn with(config: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join(".aws")).unwrap();
        fs::write(home.path().join(".aws/config"), config).unwrap();
        Self {
            home,
            aws: Api::start(aws_reply),
        }
    }

    fn whoami(&self, variables: &[(&str, &str)]) -> Ran {
        self.berth("whoami", variables)
    }

    fn berth(&self, line: &str, variables: &[(&str, &str)]) -> Ran {
        let mut berth = self.aws.command(self.home.path());
        berth
            .env_remove("AWS_ACCESS_KEY_ID")
            .env_remove("AWS_SECRET_ACCESS_KEY")
            .envs(variables.iter().copied());
        Ran::of(berth.args(line.split(' ')))
    }

    /// The session names that this many commands ask STS for.
    fn session_names(&self, commands: usize, variables: &[(&str, &str)]) -> Vec<String> {
        for _ in 0..commands {
            let ran = self.whoami(variables);
            assert!(ran.out.contains("AROA:ada"), "{ran:?}");
        }
        let name = |request: &String| {
            Some(
                request
                    .split_once("RoleSessionName=")?
                    .1
                    .split('&')
                    .next()?
                    .to_owned(),
            )
        };
        self.aws
            .requests
            .lock()
            .unwrap()
            .iter()
            .filter_map(name)
            .collect()
    }
}

#[test]
fn a_role_is_always_assumed_under_the_users_own_name() {
    let machine = Machine::with(&format!(
        "[default]\n{ROLE}\nsource_profile = me\n[profile me]\n{OWN_KEYS}"
    ));
    assert_eq!(machine.session_names(2, &[]), ["ada", "ada"]);
}

#[test]
fn a_profile_that_is_its_own_source_or_follows_a_named_role_has_a_lasting_name_too() {
    let own_source = Machine::with(&format!(
        "[default]\n{ROLE}\nsource_profile = default\n{OWN_KEYS}"
    ));
    assert_eq!(own_source.session_names(1, &[]), ["ada"]);
    let first = format!(
        "[profile first]\n{ROLE}\nsource_profile = me\nrole_session_name = al\n[profile \
         me]\n{OWN_KEYS}"
    );
    let chained = Machine::with(&format!(
        "[default]\n{ROLE}\nsource_profile = first\n{first}"
    ));
    assert_eq!(chained.session_names(1, &[]), ["al", "al"]);
}

#[test]
fn a_workload_that_can_keep_no_name_may_look_but_not_reserve() {
    let machine = Machine::with("");
    let token = machine.home.path().join("token");
    fs::write(&token, "a token").unwrap();
    let role = ROLE.trim_start_matches("role_arn = ");
    let token = token.to_str().unwrap();
    // Not even root can make a folder inside a file.
    let variables = [
        ("AWS_ROLE_ARN", role),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", token),
        ("XDG_STATE_HOME", token),
    ];
    assert_eq!(machine.session_names(1, &variables).len(), 1);
    let ran = machine.berth("reserve h100", &variables);
    assert!(
        ran.status == Some(2) && ran.err.contains("AWS_ROLE_SESSION_NAME"),
        "{ran:?}"
    );
}

#[test]
fn a_profile_that_is_not_there_or_not_used_is_named() {
    let machine = Machine::with("");
    assert!(
        machine
            .berth("whoami --profile nosuch", &[])
            .err
            .contains("The profile in use is nosuch")
    );
    assert!(
        machine
            .aws
            .berth("whoami --profile nosuch")
            .err
            .contains("AWS_ACCESS_KEY_ID are used")
    );
}

#[test]
fn a_session_name_in_the_profile_is_kept() {
    let config = format!(
        "[profile gpus]\n{ROLE}\nsource_profile = default\nrole_session_name = \
         al\n[default]\n{OWN_KEYS}"
    );
    let machine = Machine::with(&config);
    assert_eq!(machine.session_names(1, &[("AWS_PROFILE", "gpus")]), ["al"]);
    assert_eq!(machine.aws.requests.lock().unwrap().len(), 2);
}

#[test]
fn a_workload_keeps_one_name_for_as_long_as_its_home() {
    let names = [Machine::with("[default]\noutput = json"), Machine::with("")].map(|machine| {
        let token = machine.home.path().join("token");
        fs::write(&token, "a token").unwrap();
        let role = ("AWS_ROLE_ARN", ROLE.trim_start_matches("role_arn = "));
        machine.session_names(
            2,
            &[
                role,
                ("AWS_WEB_IDENTITY_TOKEN_FILE", token.to_str().unwrap()),
            ],
        )
    });
    assert!(
        names
            .iter()
            .all(|names| names.len() == 2 && names[0] == names[1]),
        "{names:?}"
    );
    assert!(
        names[0] != names[1] && berth_core::identity::is_generated_session(&names[0][0]),
        "{names:?}"
    );
}

#[test]
fn a_session_of_aws_login_is_got_from_the_aws_cli() {
    let login = "[profile me]\nlogin_session = arn:aws:iam::111122223333:user/ada";
    let machine = Machine::with(&format!(
        "{login}\n[profile gpus]\n{ROLE}\nsource_profile = me"
    ));
    let cli = machine.home.path().join("aws");
    let script = r#"#!/bin/sh
        [ "$*" = "configure export-credentials --format process --profile me" ] || exit 252
        echo '{"Version": 1, "AccessKeyId": "ASIALOGIN", "SecretAccessKey": "s", "SessionToken": "t"}'"#;
    // Written by a child, since a file that another test's fork still holds open for writing cannot
    // be run.
    let written = Command::new("sh")
        .args(["-c", r#"printf '%s\n' "$1" >"$0""#])
        .arg(&cli)
        .arg(script)
        .status();
    assert!(written.unwrap().success());
    fs::set_permissions(&cli, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:/bin:/usr/bin", machine.home.path().display());

    assert_eq!(
        machine.session_names(1, &[("PATH", &path), ("AWS_PROFILE", "me")]),
        [""; 0]
    );
    assert_eq!(
        machine.session_names(1, &[("PATH", &path), ("AWS_PROFILE", "gpus")]),
        ["ada"]
    );
}

#[test]
fn the_sdks_own_calls_go_through_a_proxy() {
    let config = format!(
        "[default]\n{ROLE}\nsource_profile = me\nrole_session_name = al\n[profile me]\n{OWN_KEYS}"
    );
    let machine = Machine::with(&config);
    let proxy = Api::start(aws_reply);
    assert_eq!(
        machine.whoami(&[("HTTP_PROXY", &proxy.url)]).status,
        Some(0)
    );
    assert_eq!(*machine.aws.requests.lock().unwrap(), [""; 0]);
    assert!(proxy.requests.lock().unwrap()[0].contains("Action=AssumeRole"));
}

#[test]
fn a_role_that_demands_a_code_is_explained() {
    let config = format!(
        "[default]\n{ROLE}\nsource_profile = me\nrole_session_name = al\nmfa_serial = m\n[profile \
         me]\n{OWN_KEYS}"
    );
    let denied = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>no</Message></Error></\
                  ErrorResponse>";
    let ran = Machine {
        aws: Api::start(move |_| denied.into()),
        ..Machine::with(&config)
    }
    .whoami(&[]);
    assert!(
        ran.status == Some(2) && ran.err.contains("cannot ask for an MFA code"),
        "{ran:?}"
    );
}

#[test]
fn a_throttled_look_at_the_stack_is_repeated() {
    let api = Api::start(aws_reply);
    let is_first = AtomicBool::new(true);
    let outputs = format!(
        "<member><OutputKey>ApiUrl</OutputKey><OutputValue>{}</OutputValue></member>",
        api.url
    );
    let throttled =
        "<ErrorResponse><Code>Throttling</Code><Message>Rate exceeded</Message></ErrorResponse>";
    let aws = Api::start(move |_| {
        if is_first.swap(false, Ordering::Relaxed) {
            throttled
        } else {
            &outputs
        }
        .into()
    });
    let machine = Machine {
        aws,
        ..Machine::with(&format!("[default]\n{OWN_KEYS}"))
    };
    let ran = machine.whoami(&[("BERTH_URL", "")]);
    assert_eq!(
        (ran.status, machine.aws.requests.lock().unwrap().len()),
        (Some(0), 2),
        "{ran:?}"
    );
}
