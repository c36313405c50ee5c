//! Keeps a page of docs/reference equal to what the code renders. The tests of two crates include
//! this file.

use std::path::Path;
use std::{env, fs};

/// Text as one cell of a Markdown table.
pub fn cell(text: &str) -> String {
    Vec::from_iter(text.split_whitespace())
        .join(" ")
        .replace('|', "\\|")
}

/// Compares the committed page with `text`, or rewrites the page if `BERTH_UPDATE_DOCS=1`.
pub fn check(name: &str, text: &str) {
    let name = format!("docs/reference/{name}");
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let root = folders.find(|folder| folder.join("Cargo.lock").exists());
    let path = root.unwrap().join(&name);
    let update = "BERTH_UPDATE_DOCS=1 cargo test reference_page";
    let page = format!("<!-- Generated from the code. To update: {update} -->\n\n{text}");
    if env::var_os("BERTH_UPDATE_DOCS").is_some_and(|value| value == "1") {
        fs::write(&path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).is_ok_and(|committed| committed == page),
        "{name} is out of date. To rewrite it, run: {update}"
    );
}
