//! Packs the user's folder, and uploads it.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{BufWriter, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use berth_core::job::objects::{MOST_FOLDER_PARTS, PART_BYTES};
use berth_core::text::counted;
use futures::{StreamExt, TryStreamExt, stream};
use ignore::WalkBuilder;
use indicatif::HumanBytes;
use uuid::Uuid;

use super::{RESULTS, left_out};
use crate::config;
use crate::remote::Api;
use crate::screen::progress;

const LARGEST: u64 = PART_BYTES * MOST_FOLDER_PARTS as u64;
/// A part that fails is sent again whole, so small ones suit a poor connection.
const SMALLEST_PART: u64 = 8 << 20;
const PARTS_AT_ONCE: usize = 3;

pub struct Folder {
    pub root: PathBuf,
    /// Each file and link as it was when it was packed.
    pub stamps: HashMap<PathBuf, Stamp>,
    /// Says what was not packed, and why.
    pub left_out: Option<String>,
    archive: File,
}

/// Tells whether a file has changed.
#[derive(PartialEq, Eq)]
pub struct Stamp {
    bytes: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            bytes: metadata.len(),
            modified: metadata.modified().ok(),
        }
    }
}

impl Folder {
    /// Packs the current folder.
    pub fn pack() -> Result<Self> {
        let root = env::current_dir()?;
        let holds_home = config::home()?
            .canonicalize()
            .is_ok_and(|home| home.starts_with(&root));
        ensure!(
            !holds_home,
            "this would copy your whole home folder, keys and all. Run it in a project's folder, \
             or give --no-folder."
        );
        Self::pack_at(root)
    }

    pub fn pack_at(root: PathBuf) -> Result<Self> {
        let entries = walk(&root)?;
        let no_room = "cannot write the folder's archive. Free some space, or set TMPDIR";
        // It has no name, so nothing is left behind when this process is killed.
        let archive = tempfile::tempfile().context(no_room)?;
        let mut builder = tar::Builder::new(BufWriter::new(&archive));
        builder.follow_symlinks(false);
        let mut stamps = HashMap::new();
        for (name, metadata) in &entries {
            let stamp =
                append(&mut builder, &root.join(name), name, metadata).with_context(|| {
                    format!(
                        "cannot pack {}. If the job does not need it, add it to .berthignore",
                        name.display()
                    )
                })?;
            stamps.extend(stamp.map(|stamp| (name.clone(), stamp)));
        }
        builder
            .into_inner()
            .context(no_room)?
            .into_inner()
            .map_err(|error| error.into_error())
            .context(no_room)?;
        check_size(archive.metadata()?.len())?;
        let left_out = left_out::describe(&root, &entries);
        Ok(Self {
            root,
            stamps,
            left_out,
            archive,
        })
    }

    /// Returns the id under which it lies in the bucket, and the number of its parts.
    pub async fn upload(&self, api: &Api<'_>) -> Result<(String, u32)> {
        let id = Uuid::new_v4().to_string();
        let size = self.archive.metadata()?.len();
        let part_size = size.div_ceil(MOST_FOLDER_PARTS.into()).max(SMALLEST_PART);
        let parts = size.div_ceil(part_size) as u32;
        let bar = progress::transfer("Uploading", size)?;
        let upload = async |number: u32| {
            let start = u64::from(number) * part_size;
            let length = part_size.min(size - start);
            let mut content = vec![0; length as usize];
            self.archive.read_exact_at(&mut content, start)?;
            api.upload_part(&id, number, content).await?;
            bar.inc(length);
            anyhow::Ok(())
        };
        let uploads = stream::iter(0..parts)
            .map(upload)
            .buffer_unordered(PARTS_AT_ONCE);
        uploads
            .try_collect::<()>()
            .await
            .context("cannot upload the folder, so no job was submitted")?;
        Ok((id, parts))
    }
}

/// Every file, link and folder to pack, by its path in the folder.
fn walk(root: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut walk = WalkBuilder::new(root);
    walk.hidden(false)
        .require_git(false)
        .add_custom_ignore_filename(".berthignore");
    walk.filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != RESULTS);
    let mut entries = Vec::new();
    let mut size = 0;
    for entry in walk.build().skip(1) {
        let entry = entry.context("cannot read the folder")?;
        let metadata = entry.metadata()?;
        size += metadata.len();
        check_size(size)?;
        if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
            entries.push((entry.path().strip_prefix(root)?.to_owned(), metadata));
        }
    }
    Ok(entries)
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= LARGEST,
        "the folder is over {}. List large files in .berthignore, and keep data on a disk or a \
         shared volume.",
        HumanBytes(LARGEST)
    );
    Ok(())
}

/// Returns the stamp of anything but a folder.
fn append(
    builder: &mut tar::Builder<BufWriter<&File>>,
    path: &Path,
    name: &Path,
    metadata: &Metadata,
) -> Result<Option<Stamp>> {
    if !metadata.is_file() {
        builder.append_path_with_name(path, name)?;
        return Ok(metadata.is_symlink().then(|| Stamp::of(metadata)));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let mut header = tar::Header::new_gnu();
    header.set_metadata(&metadata);
    // A log may grow meanwhile, and bytes beyond the header's size would corrupt the archive.
    let mut content = file.take(metadata.len());
    builder.append_data(&mut header, name, &mut content)?;
    ensure!(content.limit() == 0, "it shrank while it was read");
    Ok(Some(Stamp::of(&metadata)))
}

impl fmt::Display for Folder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let size = HumanBytes(self.stamps.values().map(|stamp| stamp.bytes).sum());
        write!(formatter, "{} ({size})", counted(self.stamps.len(), "file"))
    }
}
