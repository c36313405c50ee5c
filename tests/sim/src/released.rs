//! Items as released versions wrote them, which every later one must read. Add to these files;
//! never change a line.

use berth_store::StoreError;
use berth_store::table::{Item, Key, Write};
use jiff::Timestamp;
use serde_json::Value;

use crate::MemoryTable;

/// A few seconds after the last item was written.
pub const TIME: Timestamp = Timestamp::constant(1_798_191_955, 0);

/// A whole table, with at least one item of every kind that the first release had.
pub fn items() -> Result<Vec<Item>, serde_json::Error> {
    parse(include_str!("../released/format-1.jsonl"))
}

/// The kinds and fields that format 1 has gained since. The items are independent of each other,
/// and some share a key.
pub fn later_items() -> Result<Vec<Item>, serde_json::Error> {
    parse(include_str!("../released/format-1-more-kinds.jsonl"))
}

fn parse(file: &str) -> Result<Vec<Item>, serde_json::Error> {
    let read = |line| {
        let (partition, sort, format, revision, body): (_, _, _, _, Value) =
            serde_json::from_str(line)?;
        Ok(Item {
            key: Key { partition, sort },
            format,
            revision,
            body: body.to_string(),
            expires: None,
        })
    };
    file.lines().map(read).collect()
}

/// A table that holds those items.
pub fn table() -> Result<MemoryTable, StoreError> {
    let table = MemoryTable::default();
    table.write(
        &items()
            .map_err(StoreError::unavailable)?
            .into_iter()
            .map(Write::Put)
            .collect::<Vec<_>>(),
    )?;
    Ok(table)
}
