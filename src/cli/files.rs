//! Reads what `-f`, `--probe` and `--error` name: files, folders, glob patterns and standard input.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::k8s::Error;
use crate::k8s::admission::pasted::{self, MOST_TARGETS};
use crate::k8s::manifest::{self, LARGEST};
use crate::k8s::request::Manifest;
use crate::k8s::target::Target;
use crate::k8s::text::shell_word;

const STANDARD_INPUT: &str = "standard input";

/// The paths in the values of a flag. kubectl reads each value as a line of CSV, and an empty one as no path.
/// A value that names a file as it stands is that file, whatever commas it has.
pub fn paths(values: &[OsString]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for value in values.iter().filter(|value| !value.is_empty()) {
        let Some(line) = value.to_str().filter(|_| !Path::new(value).exists()) else {
            paths.push(value.into());
            continue;
        };
        let mut is_quoted = false;
        let fields = line.split(|c| {
            is_quoted ^= c == '"';
            c == ',' && !is_quoted
        });
        paths.extend(fields.map(|field| {
            let quoted = field
                .strip_prefix('"')
                .and_then(|rest| rest.strip_suffix('"'));
            PathBuf::from(quoted.unwrap_or(field).replace("\"\"", "\""))
        }));
    }
    paths
}

pub fn read_stdin_once<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<(), Error> {
    match paths.into_iter().filter(|path| *path == "-").count() {
        0 | 1 => Ok(()),
        _ => Err(Error::option("-", "standard input can be read only once")),
    }
}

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
            at_least_one(STANDARD_INPUT, &read(STANDARD_INPUT, io::stdin(), 0)?)?
        } else if path.is_dir() {
            from_files(&name, &manifests_in(path, recursive)?)?
        } else if let Some(files) = matching(path, recursive)? {
            from_files(&name, &files)?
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

/// The webhooks that the error text in this file names.
pub fn named_in_error(path: &Path) -> Result<Vec<Target>, Error> {
    let (name, content) = match path.to_string_lossy() {
        name if name == "-" => (STANDARD_INPUT.into(), read(STANDARD_INPUT, io::stdin(), 0)?),
        name => (name, read_file(path)?),
    };
    if content.len() > LARGEST {
        return Err(manifest::too_large(&name));
    }
    let targets = pasted::targets(&encoding_rs::UTF_8.decode(&content).0);
    let reason = match targets.len() {
        0 if content.trim_ascii().is_empty() => {
            "it is empty; errors go to standard error, so put 2>&1 before the pipe".into()
        }
        0 => "it names no webhook; `check` with no target looks at them all".into(),
        1..=MOST_TARGETS => return Ok(targets),
        _ => format!("it names more webhooks than the limit of {MOST_TARGETS}"),
    };
    Err(Error::file(&name, None, reason))
}

/// A kustomization is often the one file in sight, and may have no `kind`. Flux's kind of the same
/// name is an ordinary object.
fn parse(name: &str, content: &[u8]) -> Result<Vec<Manifest>, Error> {
    let (path, parsed) = (Path::new(name), manifest::parse(name, content));
    let is_kustomization = match &parsed {
        Ok(objects) => objects
            .iter()
            .any(|object| object.group == "kustomize.config.k8s.io"),
        Err(_) => path
            .file_stem()
            .is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization")),
    };
    if !is_kustomization {
        return parsed;
    }
    let folder = path
        .parent()
        .and_then(Path::to_str)
        .filter(|folder| !folder.is_empty());
    let folder = shell_word(folder.unwrap_or("."));
    let reason = format!("it is a kustomization; pipe `kubectl kustomize {folder}` to -f -");
    Err(Error::file(name, None, reason))
}

fn at_least_one(name: &str, content: &[u8]) -> Result<Vec<Manifest>, Error> {
    if content.trim_ascii().is_empty() {
        return Err(Error::file(name, None, "it is empty"));
    }
    let found = parse(name, content)?;
    if found.is_empty() {
        return Err(Error::file(name, None, "it holds no object"));
    }
    Ok(found)
}

/// The files of a glob pattern. `None` if the path exists as it stands, or matches nothing.
fn matching(pattern: &Path, recursive: bool) -> Result<Option<Vec<PathBuf>>, Error> {
    let Some(text) = pattern.to_str().filter(|_| !pattern.exists()) else {
        return Ok(None);
    };
    let matches = glob::glob(&from_go_pattern(text))
        .map_err(|error| Error::file(text, None, format!("it is a bad pattern: {}", error.msg)))?;
    let mut found = None;
    for path in matches {
        let path = path.map_err(|error| Error::io(text, error.error()))?;
        let files: &mut Vec<_> = found.get_or_insert_default();
        match path.is_dir() {
            true => files.extend(manifests_in(&path, recursive)?),
            false => files.push(path),
        }
    }
    Ok(found)
}

/// kubectl's patterns are Go's: `**` is `*`, `[^` negates and `[!` does not, and a backslash escapes.
fn from_go_pattern(pattern: &str) -> String {
    let (mut translated, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match c {
            '*' if translated.ends_with('*') => {}
            '^' if translated.ends_with('[') => translated.push('!'),
            // No name has a NUL, and after one `!` is an ordinary character.
            '!' if translated.ends_with('[') => translated += "\0!",
            '\\' => translated += &glob::Pattern::escape(&String::from_iter(chars.next())),
            c => translated.push(c),
        }
    }
    translated
}

/// The objects of a folder or a pattern, in which some files may have none.
fn from_files(name: &str, files: &[PathBuf]) -> Result<Vec<Manifest>, Error> {
    let (mut found, mut all_empty) = (Vec::new(), true);
    for file in files {
        let content = read_file(file)?;
        all_empty &= content.trim_ascii().is_empty();
        found.extend(parse(&file.to_string_lossy(), &content)?);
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
    Err(Error::file(name, None, reason))
}

fn read_file(path: &Path) -> Result<Vec<u8>, Error> {
    let name = path.to_string_lossy();
    let file = File::open(path).map_err(|error| Error::io(&name, &error))?;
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
    let unreadable = |error: io::Error| Error::io(&folder.to_string_lossy(), &error);
    let mut entries: Vec<_> = fs::read_dir(folder)
        .and_then(Iterator::collect::<io::Result<_>>)
        .map_err(unreadable)?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        // Links to folders are not followed, so a loop of them ends.
        if entry.file_type().map_err(unreadable)?.is_dir() {
            if recursive {
                files.extend(manifests_in(&path, true)?);
            }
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
