//! Reads what `-f` and `--probe` name: files, folders and standard input.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::manifest::{self, LARGEST};
use crate::model::Error;
use crate::model::subject::Manifest;

/// The objects in all of these files, in order. Each path must give one, so that a `helm template` that
/// failed does not open the gate.
pub fn manifests(paths: &[PathBuf], recursive: bool) -> Result<Vec<Manifest>, Error> {
    let mut all = Vec::new();
    for path in paths {
        let name = path.to_string_lossy();
        let found = if name.contains("://") {
            let reason = "the gate does not fetch URLs; pipe it to -f -";
            return Err(Error::file(&name, None, reason));
        } else if name == "-" {
            let name = "standard input";
            at_least_one(name, &read(name, io::stdin(), 0)?)?
        } else if path.is_dir() {
            from_folder(path, recursive)?
        } else {
            at_least_one(&name, &read_file(path)?)?
        };
        if all.is_empty() {
            // Not `extend`, which would hold a large file's objects twice.
            all = found;
        } else {
            all.extend(found);
        }
    }
    Ok(all)
}

fn at_least_one(name: &str, content: &[u8]) -> Result<Vec<Manifest>, Error> {
    if content.trim_ascii().is_empty() {
        return Err(Error::file(name, None, "it is empty"));
    }
    let found = manifest::parse(name, content)?;
    if found.is_empty() {
        return Err(Error::file(name, None, "it holds no object"));
    }
    Ok(found)
}

fn from_folder(folder: &Path, recursive: bool) -> Result<Vec<Manifest>, Error> {
    let files = manifests_in(folder, recursive)?;
    let (mut found, mut all_empty) = (Vec::new(), true);
    for file in &files {
        let content = read_file(file)?;
        all_empty &= content.trim_ascii().is_empty();
        found.extend(manifest::parse(&file.to_string_lossy(), &content)?);
    }
    let reason = if files.is_empty() {
        "it holds no .yaml, .yml or .json file; -R reads the folders in it"
    } else if all_empty {
        "its files are all empty"
    } else if found.is_empty() {
        "it holds no object"
    } else {
        return Ok(found);
    };
    Err(Error::file(&folder.to_string_lossy(), None, reason))
}

fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    let name = path.to_string_lossy();
    let file = File::open(path).map_err(|error| Error::file(&name, None, error))?;
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    read(&name, file, size)
}

/// `size` is zero where it is not known, as for a pipe.
fn read(name: &str, source: impl Read, size: u64) -> Result<Vec<u8>, Error> {
    if size > LARGEST as u64 {
        return Err(manifest::too_large(name));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    // One byte past the limit is enough for the parser to refuse it.
    match source.take(LARGEST as u64 + 1).read_to_end(&mut bytes) {
        Ok(_) => Ok(bytes),
        Err(error) => Err(Error::file(name, None, error)),
    }
}

fn manifests_in(folder: &Path, recursive: bool) -> Result<Vec<PathBuf>, Error> {
    let unreadable = |error: io::Error| Error::file(&folder.to_string_lossy(), None, error);
    let mut entries: Vec<_> = fs::read_dir(folder)
        .and_then(Iterator::collect::<io::Result<_>>)
        .map_err(unreadable)?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        // Links to folders are not followed, so a loop of them ends.
        if entry.file_type().map_err(unreadable)?.is_dir() {
            files.extend(if recursive {
                manifests_in(&path, true)?
            } else {
                Vec::new()
            });
        } else if path.extension().is_some_and(|extension| {
            ["yaml", "yml", "json"]
                .iter()
                .any(|known| extension == *known)
        }) {
            files.push(path);
        }
    }
    Ok(files)
}
