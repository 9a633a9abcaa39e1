//! Reads what `-f` and `--probe` name: files, folders and standard input.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::manifest::{self, LARGEST};
use crate::model::Error;
use crate::model::subject::Manifest;

/// The objects in all of these files, in order.
pub fn manifests(paths: &[PathBuf], recursive: bool) -> Result<Vec<Manifest>, Error> {
    let mut all = Vec::new();
    for path in paths {
        let before = all.len();
        read(
            std::slice::from_ref(path),
            recursive,
            &mut |name, content| {
                all.extend(manifest::parse(name, content)?);
                Ok(())
            },
        )?;
        if all.len() == before {
            return Err(Error::file(
                &path.to_string_lossy(),
                None,
                "it holds no object",
            ));
        }
    }
    Ok(all)
}

/// Gives each file's name and content to `each`, one at a time.
fn read(
    paths: &[PathBuf],
    recursive: bool,
    each: &mut dyn FnMut(&str, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    for path in paths {
        let name = path.to_string_lossy();
        if name.contains("://") {
            return Err(Error::file(
                &name,
                None,
                "the gate does not fetch URLs; pipe it to -f -",
            ));
        }
        if name == "-" || !path.is_dir() {
            let (name, content) = if name == "-" {
                ("standard input", content(io::stdin()))
            } else {
                (&*name, content_of(path))
            };
            let content = content.map_err(|error| Error::file(name, None, error))?;
            // A `helm template` that failed must not open the gate.
            if content.trim_ascii().is_empty() {
                return Err(Error::file(name, None, "it is empty"));
            }
            each(name, &content)?;
            continue;
        }
        let files = manifests_in(path, recursive)?;
        if files.is_empty() {
            return Err(Error::file(
                &name,
                None,
                "it holds no .yaml, .yml or .json file; -R reads the folders in it",
            ));
        }
        let mut all_empty = true;
        for file in files {
            let name = file.to_string_lossy();
            let content = content_of(&file).map_err(|error| Error::file(&name, None, error))?;
            all_empty &= content.trim_ascii().is_empty();
            each(&name, &content)?;
        }
        if all_empty {
            return Err(Error::file(&name, None, "its files are all empty"));
        }
    }
    Ok(())
}

fn content_of(path: &Path) -> io::Result<Vec<u8>> {
    File::open(path).and_then(content)
}

/// One byte past the limit is enough for the parser to refuse it.
fn content(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(LARGEST as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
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
