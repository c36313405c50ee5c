//! berth as the back end of the public `gpu-dev` client, 0.7.16. Every quirk of that client is in
//! this crate.
//!
//! The client sends messages to a queue and polls tables. On the way in, a
//! [`berth_engine::Translator`] turns its messages into berth's commands. On the way out, a
//! [`berth_engine::EventConsumer`] derives its tables from berth's records. No decision ever reads
//! those tables.

pub mod group;
pub mod offline;
pub mod proxy;

mod default_disk;
mod dialect;
mod explain;
mod group_store;
mod rows;
mod sender;
mod tables;
mod translator;
mod view;

use std::sync::Arc;

use berth_engine::Engine;
use berth_store::table::Table;

use self::group_store::GroupStore;
pub use self::tables::Tables;
use self::translator::ClientTranslator;
use self::view::View;

/// Makes the engine serve the client too. `table` is berth's own.
///
/// Without `tables`, the client's messages are still obeyed, but it has nothing to poll.
pub fn install(engine: &mut Engine, table: Arc<dyn Table>, tables: Option<Tables>) {
    let groups = GroupStore::new(table);
    let view = tables.map(|tables| {
        Arc::new(View {
            tables,
            groups: groups.clone(),
        })
    });
    if let Some(view) = &view {
        engine.service.consumers.push(view.clone());
    }
    engine.translator = Some(Arc::new(ClientTranslator { groups, view }));
}
