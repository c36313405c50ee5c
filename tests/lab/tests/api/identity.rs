//! What others can and cannot do.

use anyhow::Result;
use berth_lab::User;

use crate::with_lab;

#[test]
fn a_second_user_is_refused_each_of_the_firsts_operations() -> Result<()> {
    with_lab(async |lab| {
        let (owner, other) = tokio::try_join!(lab.user("owner"), lab.user("other"))?;
        let before = owner
            .json("berth reserve a10g --name mine --env TOKEN=hush")
            .await?;
        let id = before["reservation_id"].as_str().unwrap();
        other.run("ssh-keygen -q -t ed25519 -N '' -f key").await?;

        let lines = [
            (1, "cancel"),
            (1, "extend"),
            (1, "share --key key.pub"),
            (1, "event"),
            (255, "ssh"),
        ];
        for (status, line) in lines {
            let refusal = other.fails(status, &format!("berth {line} {id}")).await?;
            assert!(refusal.contains("is not yours"), "{line}: {refusal}");
        }
        assert!(other.fails(1, "berth cancel mine").await?.contains("mine"));
        let host = before["hosts"][0]["host"].as_str().unwrap();
        assert!(
            other
                .fails(1, &format!("berth hosts drain {host}"))
                .await?
                .contains("Only an admin")
        );
        let refusal = other.fails(2, "berth config show").await?;
        assert!(
            refusal.contains("admin policy") && refusal.contains("AccessDeniedException: User"),
            "{refusal}"
        );
        let report = other.attempt("berth doctor").await?.out;
        assert!(
            report.contains("AccessDenied") && !report.contains("Error {"),
            "{report}"
        );

        let seen = other.json(&format!("berth show {id}")).await?;
        assert!(
            seen["user_id"] == "owner" && seen["expires_at"] == before["expires_at"],
            "{seen}"
        );
        let everything = other
            .run(&format!(
                "berth show {id} -o json; berth list -A -o json; berth hosts -o json"
            ))
            .await?;
        for private in ["hush", "TOKEN", "ssh-ed25519", "127."] {
            assert!(
                !everything.contains(private),
                "{private} is in {everything}"
            );
        }
        assert_eq!(owner.json("berth show").await?, before);
        owner.run("berth cancel").await.map(drop)
    })
}

#[test]
fn nobody_gets_in_without_the_user_policy() -> Result<()> {
    with_lab(async |lab| {
        let stranger = User::sign_in(&lab.sandbox, &lab.stack, "stranger", &[]).await?;
        let url = &lab.stack.outputs.api_url;
        assert!(
            stranger
                .fails(2, &format!("berth list --url {url}"))
                .await?
                .contains("user policy")
        );

        // A request that reaches the function by another way than its URL has no identity.
        let http = serde_json::json!({"method": "GET", "path": "/v1/reservations"});
        let event = serde_json::json!({
            "version": "2.0", "rawPath": "/v1/reservations", "headers": {}, "isBase64Encoded": false,
            "requestContext": {"http": http, "timeEpoch": 0},
        });
        let reply = lab
            .stack
            .aws
            .invoke(&lab.stack.outputs.api_function, &event)
            .await?;
        assert_eq!(reply["statusCode"], 401, "{reply}");
        Ok(())
    })
}

#[test]
fn a_local_identity_cannot_take_effect_in_lambda() -> Result<()> {
    with_lab(async |lab| {
        let mut api = lab.command(berth_lab::checkout::build("api").await?);
        api.envs([
            ("BERTH_LOCAL_IDENTITY", "me"),
            ("LAMBDA_TASK_ROOT", "/var/task"),
        ]);
        let refusal = berth_lab::command::output(&mut api)
            .await
            .unwrap_err()
            .to_string();
        assert!(refusal.contains("for local runs only"), "{refusal}");
        Ok(())
    })
}
