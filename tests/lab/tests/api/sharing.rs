//! Guests, second laptops, and aliases for reservations that started unseen.

use anyhow::Result;

use crate::with_lab;

#[test]
fn a_guest_lists_and_logs_in_until_the_share_is_taken_back() -> Result<()> {
    with_lab(async |lab| {
        let (host, friend) = tokio::try_join!(lab.user("hostess"), lab.user("friend"))?;
        host.run("berth reserve a10g --name party").await?;
        let refusal = host.fails(1, "berth share friend").await?;
        assert!(refusal.contains("knows nobody named"), "{refusal}");

        friend
            .run("berth reserve a10g --no-wait && berth cancel")
            .await?;
        let refusal = host.fails(1, "berth share freind").await?;
        assert!(refusal.contains("Did you mean \"friend\"?"), "{refusal}");
        let shared = host.json("berth share party friend").await?;
        assert_eq!(shared["guests"][0], friend.id);

        let list = friend.run("berth list").await?;
        assert!(list.contains("party") && list.contains("hostess"), "{list}");
        let id = shared["reservation_id"].as_str().unwrap();
        // Nobody asked the guest, so only its id leads there.
        assert!(
            friend
                .fails(255, "berth ssh party -- true")
                .await?
                .contains(&id[..8])
        );
        friend.fails(255, "berth ssh -- true").await?;
        assert_eq!(
            friend
                .run(&format!("berth ssh {} -- id -un", &id[..8]))
                .await?,
            "dev\n"
        );
        let by_owner = friend
            .run(&format!("berth list --user {}", host.id))
            .await?;
        assert!(by_owner.contains("party"), "{by_owner}");
        friend.fails(1, &format!("berth cancel {id}")).await?;
        friend
            .fails(1, &format!("berth extend {id} --hours 1"))
            .await?;

        friend.run("berth ssh-config > entries").await?;
        let login = &format!("ssh -F entries -oBatchMode=yes berth--{id} true");
        friend.run(login).await?;
        assert!(
            host.run("berth unshare party friend")
                .await?
                .starts_with("Revoked 1 key")
        );
        let is_refused = async || friend.fails(255, login).await;
        let said = lab
            .sandbox
            .wait_until("the key is revoked", is_refused)
            .await?;
        assert!(said.contains("Permission denied"), "{said}");
        assert!(
            friend
                .run("berth list")
                .await?
                .starts_with("No reservations.")
        );
        host.run("berth ssh party -- true && berth cancel")
            .await
            .map(drop)
    })
}

#[test]
fn a_second_laptop_logs_in_and_an_alias_needs_no_command_first() -> Result<()> {
    with_lab(async |lab| {
        let office = lab.user("commuter").await?;
        let home = office
            .clone()
            .with("HOME", lab.sandbox.folder("homes/commuter-2")?);
        tokio::try_join!(
            office.run("berth ssh-config --install"),
            home.run("berth ssh-config --install")
        )?;
        office
            .run("berth reserve a10g --name night --no-wait")
            .await?;

        // ssh finds its own settings by the password file, not by HOME.
        let by_alias = "ssh -F ~/.ssh/config -oBatchMode=yes berth-night id -un";
        let is_in = async || office.run(by_alias).await;
        assert_eq!(
            lab.sandbox.wait_until("the alias works", is_in).await?,
            "dev\n"
        );

        assert_eq!(home.run("berth ssh night -- id -un").await?, "dev\n");
        assert_eq!(home.run(by_alias).await?, "dev\n");
        let keys = &office.json("berth show").await?["details"]["ssh_public_keys"];
        assert_eq!(keys.as_array().map(Vec::len), Some(2), "{keys}");
        let public = home.run("cat $(find ~ -name '*.pub')").await?;
        assert!(keys.to_string().contains(public.trim()), "{public}");
        office.run("berth cancel").await.map(drop)
    })
}
