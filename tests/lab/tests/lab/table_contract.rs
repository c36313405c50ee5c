//! One account of how a table behaves, which DynamoDB and the simulation's table must both fit.

use std::collections::BTreeSet;

use anyhow::Result;
use berth_lab::{Sandbox, Stack};
use berth_sim::MemoryTable;
use berth_store::table::{Item, Key, Query, Table, Write};
use berth_store::{DynamoTable, StoreError};
use futures::future::join_all;

#[tokio::test]
async fn dynamodb_keeps_the_contract() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let stack = Stack::alone(&sandbox).await?;
    contract(&DynamoTable::new(
        stack.dynamodb(),
        &stack.outputs.table_name,
    ))
    .await
}

#[tokio::test]
async fn the_table_in_memory_keeps_the_contract() -> Result<()> {
    contract(&MemoryTable::default()).await
}

async fn contract(table: &dyn Table) -> Result<()> {
    a_swap_needs_the_revision_before_it(table).await?;
    a_transaction_is_all_or_nothing(table).await?;
    one_of_many_rivals_wins(table).await;
    long_reads_come_whole_and_in_order(table).await?;
    a_scan_finds_each_item_once(table).await
}

async fn a_scan_finds_each_item_once(table: &dyn Table) -> Result<()> {
    let mut found = Vec::new();
    let mut after = None;
    loop {
        let page = table.scan(after.as_ref(), 50).await?;
        assert!(page.items.len() <= 50);
        found.extend(
            page.items
                .into_iter()
                .map(|item| item.key)
                .filter(|key| key.partition.starts_with("long")),
        );
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    assert_eq!((found.len(), BTreeSet::from_iter(&found).len()), (122, 122));
    Ok(())
}

fn item(partition: &str, sort: &str, revision: u64) -> Item {
    let key = Key {
        partition: partition.into(),
        sort: sort.into(),
    };
    Item {
        key,
        format: 1,
        revision,
        body: format!("\"é {revision}\""),
        expires: None,
    }
}

async fn a_swap_needs_the_revision_before_it(table: &dyn Table) -> Result<()> {
    let at = |revision| Item {
        expires: Some(jiff::Timestamp::constant(4_000_000_000, 0)),
        ..item("swap", "a", revision)
    };
    for (revision, wins) in [(2, false), (1, true), (1, false), (3, false), (2, true)] {
        let outcome = table.transact(vec![Write::Swap(at(revision))]).await;
        assert!(
            matches!(
                (&outcome, wins),
                (Ok(()), true) | (Err(StoreError::Conflict), false)
            ),
            "{revision}: {outcome:?}"
        );
    }
    assert_eq!(
        table
            .get(&[at(0).key, item("swap", "absent", 0).key])
            .await?,
        [at(2)]
    );
    Ok(())
}

async fn a_transaction_is_all_or_nothing(table: &dyn Table) -> Result<()> {
    let [kept, added, guard] = ["kept", "added", "guard"].map(|sort| item("whole", sort, 1));
    let keys = [&kept, &added].map(|item| item.key.clone());
    table
        .transact(vec![Write::Put(kept.clone()), Write::Swap(guard.clone())])
        .await?;
    let change = |guard| {
        vec![
            Write::Delete(kept.key.clone()),
            Write::Put(added.clone()),
            Write::Swap(guard),
        ]
    };

    assert!(matches!(
        table.transact(change(guard)).await,
        Err(StoreError::Conflict)
    ));
    let twice = vec![Write::Put(added.clone()), Write::Delete(added.key.clone())];
    assert!(matches!(
        table.transact(twice).await,
        Err(StoreError::Unavailable(_))
    ));
    assert_eq!(table.get(&keys).await?, std::slice::from_ref(&kept));

    table.transact(change(item("whole", "guard", 2))).await?;
    assert_eq!(table.get(&keys).await?, [added]);
    Ok(())
}

async fn one_of_many_rivals_wins(table: &dyn Table) {
    for revision in 1..5 {
        let outcomes = join_all(
            (0..16).map(|_| table.transact(vec![Write::Swap(item("race", "head", revision))])),
        )
        .await;
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    }
}

/// The items are more than DynamoDB's page of 1 MB, and more than its batch of 100 keys.
async fn long_reads_come_whole_and_in_order(table: &dyn Table) -> Result<()> {
    let large = |n| Item {
        body: "x".repeat(12_000),
        ..item("long", &format!("entry#{n:03}"), 1)
    };
    let (items, head): (Vec<_>, _) = ((0..120).map(large).collect(), item("long", "head", 1));
    for batch in [
        &items[60..],
        &items[..60],
        &[head.clone(), item("longer", "entry#000", 1)],
    ] {
        table
            .transact(batch.iter().cloned().map(Write::Put).collect())
            .await?;
    }
    let keys: Vec<_> = items.iter().map(|item| item.key.clone()).collect();
    assert_eq!(table.get(&keys).await?.len(), 120);

    let backwards: Vec<_> = keys.iter().cloned().chain([head.key]).rev().collect();
    for (prefix, descending, expected) in [("entry#", false, keys), ("", true, backwards)] {
        let mut query = Query {
            partition: "long".into(),
            prefix: prefix.into(),
            descending,
            ..Query::default()
        };
        let mut found = Vec::new();
        loop {
            let page = table.query(&query).await?;
            found.extend(page.items.into_iter().map(|item| item.key));
            query.after = page.next;
            if query.after.is_none() {
                break;
            }
        }
        assert_eq!(found, expected);
    }
    Ok(())
}
