//! The page's files, from cli/ui/page. The browser gets them as they are written.

use http::StatusCode;

use super::wire::Response;

macro_rules! embedded {
    ($($name:literal,)*) => {
        &[$(($name, include_str!(concat!("../../ui/page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "api.js",
    "calendar/drag.js",
    "calendar/layout.js",
    "calendar/row.js",
    "calendar/view.js",
    "dialog.js",
    "dom.js",
    "fleet/actions.js",
    "fleet/efa.js",
    "fleet/view.js",
    "format.js",
    "icon.svg",
    "index.html",
    "jobs/job.js",
    "jobs/list.js",
    "jobs/output.js",
    "jobs/terminal.js",
    "main.js",
    "mine/actions.js",
    "mine/disks.js",
    "mine/drawer.js",
    "mine/list.js",
    "mine/words.js",
    "parts.js",
    "refresh.js",
    "reserve/fields.js",
    "reserve/form.js",
    "reserve/view.js",
    "route.js",
    "shell.js",
    "style/base.css",
    "style/calendar.css",
    "style/parts.css",
    "style/views.css",
    "toast.js",
    "usage/sums.js",
    "usage/view.js",
];

pub fn find(path: &str) -> Option<Response> {
    let path = if path.is_empty() { "index.html" } else { path };
    let (_, content) = FILES.iter().find(|(name, _)| *name == path)?;
    let media_type = match path.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    Some(Response::new(StatusCode::OK, media_type, *content))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn every_file_of_the_page_is_served() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("ui/page");
        let entries = ignore::Walk::new(&folder).map(|entry| entry.unwrap().into_path());
        let files: Vec<_> = entries.filter(|path| path.is_file()).collect();
        for file in &files {
            let name = file.strip_prefix(&folder).unwrap().to_str().unwrap();
            assert!(find(name).is_some(), "add {name} to FILES");
        }
        assert_eq!(files.len(), FILES.len());
    }
}
