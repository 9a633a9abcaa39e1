//! Reads a kubeconfig, the files that it names and the environment, each time that credentials are loaded.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, fmt};

/// The largest file, in bytes. A cluster with its certificates takes about 6 KB.
pub const LARGEST: u64 = 16 << 20;

/// Remembers what came from a pipe, such as `--kubeconfig <(...)`, which gives its content only once.
#[derive(Clone, Default)]
pub struct Files {
    pipes: Arc<Mutex<HashMap<PathBuf, Vec<u8>>>>,
}

impl Files {
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut pipes = self.pipes.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bytes) = pipes.get(path) {
            return Ok(bytes.clone());
        }
        let file = File::open(path)?;
        let is_pipe = !file.metadata()?.is_file();
        let bytes = read_within_limit(file)?;
        if is_pipe {
            pipes.insert(path.into(), bytes.clone());
        }
        Ok(bytes)
    }
}

pub fn read_within_limit(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(LARGEST + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST {
        let reason = format!("it is larger than the limit of {} MiB", LARGEST >> 20);
        return Err(io::Error::other(reason));
    }
    Ok(bytes)
}

/// The first of these environment variables that is set and not empty.
pub fn variable(names: &[&str]) -> Option<String> {
    names
        .iter()
        .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

/// The files hold tokens, so their content is never shown.
impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Files").finish_non_exhaustive()
    }
}
