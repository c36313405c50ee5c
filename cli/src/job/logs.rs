//! Prints a job's output, from the chunks that its nodes have stored.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Result, bail};
use berth_api::job::{Job, Try};
use berth_core::text::is_terminal_control;
use futures::{StreamExt, TryStreamExt, stream};

use crate::remote::{Api, TryId};

const CHUNKS_AT_ONCE: usize = 8;
const LONGEST_LINE: usize = 64 << 10;

/// Where the command's standard error goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Errors {
    Apart,
    WithOutput,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stream {
    Stdout,
    Stderr,
}

/// It remembers how far it has printed, so a call that fails or is dropped can be made again.
pub struct Logs {
    job_id: String,
    nodes: Vec<u32>,
    errors: Errors,
    /// Another user's output must not control an admin's terminal.
    strips_controls: bool,
    /// The name of each node's last chunk.
    printed: BTreeMap<u32, String>,
    unfinished_lines: BTreeMap<(u32, Stream), Vec<u8>>,
    pub has_printed: bool,
    /// Standard output takes no more, as after `head` or on a full disk.
    pub is_closed: bool,
    /// The first write that failed, other than to a closed pipe. It is kept for later, so that
    /// `berth run` still fetches the results.
    write_error: Option<io::Error>,
}

impl Logs {
    /// For one node or all. Several nodes' lines are marked with their ranks.
    pub fn new(job: &Job, node: Option<u32>, errors: Errors) -> Self {
        Self {
            job_id: job.job_id.clone(),
            nodes: node.map_or_else(|| (0..job.nodes).collect(), |node| vec![node]),
            errors,
            strips_controls: !job.is_yours && io::stdout().is_terminal(),
            printed: BTreeMap::new(),
            unfinished_lines: BTreeMap::new(),
            has_printed: false,
            is_closed: false,
            write_error: None,
        }
    }

    /// Says whether there was anything new.
    pub async fn print_new(&mut self, api: &Api<'_>, its_try: &Try) -> Result<bool> {
        let before = self.printed.clone();
        for node in self.nodes.clone() {
            while self.print_page(api, its_try, node).await? {}
        }
        Ok(self.printed != before)
    }

    /// Prints the lines that never ended. After this, the next try can be printed.
    pub fn finish_try(&mut self) {
        for ((node, stream), rest) in std::mem::take(&mut self.unfinished_lines) {
            if !rest.is_empty() {
                self.write(stream, &marked_line(node, &[&rest[..], b"\n"].concat()));
            }
        }
        self.printed.clear();
    }

    /// Fails if some of the output was lost.
    pub fn check_written(&self) -> Result<()> {
        if let Some(error) = &self.write_error {
            bail!(
                "cannot write the job's output: {error}. Print it again with `berth logs {}`.",
                self.job_id
            );
        }
        Ok(())
    }

    /// Says whether there is another page.
    async fn print_page(&mut self, api: &Api<'_>, its_try: &Try, node: u32) -> Result<bool> {
        let after = self.printed.get(&node).map(String::as_str);
        let job_id = self.job_id.clone();
        let id = TryId::new(&job_id, its_try);
        let page = api.files(id, &format!("node-{node}/logs/"), after).await?;
        let downloads = stream::iter(&page.files)
            .map(|file| async move { anyhow::Ok((file, api.download_listed(id, file).await?)) });
        let mut chunks = downloads.buffered(CHUNKS_AT_ONCE);
        while let Some((file, mut chunk)) = chunks.try_next().await? {
            let stream = if file.name.ends_with(".stderr") {
                Stream::Stderr
            } else {
                Stream::Stdout
            };
            if self.nodes.len() > 1 {
                chunk = marked_lines(
                    node,
                    self.unfinished_lines.entry((node, stream)).or_default(),
                    &chunk,
                );
            }
            self.write(stream, &chunk);
            self.printed.insert(node, file.name.clone());
            if self.is_closed {
                return Ok(false);
            }
        }
        Ok(page.has_more && !page.files.is_empty())
    }

    fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let stripped = self.strips_controls.then(|| {
            let is_control = |c: char| is_terminal_control(c) && !"\n\r\t".contains(c);
            String::from_utf8_lossy(bytes).replace(is_control, "")
        });
        let bytes = stripped.as_ref().map_or(bytes, String::as_bytes);
        let written = if stream == Stream::Stderr && self.errors == Errors::Apart {
            io::stderr().write_all(bytes)
        } else {
            let written = io::stdout()
                .write_all(bytes)
                .and_then(|()| io::stdout().flush());
            self.is_closed |= written.is_err();
            written
        };
        if let Err(error) = written
            && error.kind() != ErrorKind::BrokenPipe
        {
            self.write_error.get_or_insert(error);
        }
        self.has_printed = true;
    }
}

/// The lines that this chunk completes. A progress bar's carriage return ends one too.
fn marked_lines(node: u32, unfinished: &mut Vec<u8>, chunk: &[u8]) -> Vec<u8> {
    let mut lines = Vec::new();
    for &byte in chunk {
        // A bar that begins with a carriage return would draw over its mark.
        if unfinished == b"\r" && byte != b'\n' {
            lines.append(unfinished);
        }
        let redraws = unfinished.ends_with(b"\r") && byte != b'\n';
        if redraws || unfinished.len() >= LONGEST_LINE {
            unfinished.extend((!redraws).then_some(b'\n'));
            lines.extend(marked_line(node, &std::mem::take(unfinished)));
        }
        unfinished.push(byte);
        if byte == b'\n' {
            lines.extend(marked_line(node, &std::mem::take(unfinished)));
        }
    }
    lines
}

fn marked_line(node: u32, line: &[u8]) -> Vec<u8> {
    [format!("[{node}] ").as_bytes(), line].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_lines_are_marked_the_same_wherever_a_chunk_ends() {
        let output = b"one\r\n\r10%\r50%\rdone\n\nrest";
        for cut in 0..output.len() {
            let mut unfinished = Vec::new();
            let (first, second) = output.split_at(cut);
            let lines = [first, second]
                .map(|chunk| marked_lines(1, &mut unfinished, chunk))
                .concat();
            assert_eq!(lines, b"[1] one\r\n\r[1] 10%\r[1] 50%\r[1] done\n[1] \n");
            assert_eq!(unfinished, b"rest");
        }
    }
}
