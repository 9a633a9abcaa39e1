//! Reads the fields of a kubeconfig as Go does, where null and the empty string both mean "not set".
//!
//! serde's derive is not used, because its errors quote the value, which may be a token. These errors name the field.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::k8s::Error;
use crate::k8s::manifest::{Fault, yaml};

/// Gives the content of a file that a kubeconfig names.
pub type ReadFile<'a> = dyn Fn(&Path) -> io::Result<Vec<u8>> + 'a;

/// A map in a file, or null for an absent one.
#[derive(Clone)]
pub struct Fields<'a> {
    pub file: &'a Path,
    /// The path of this map in the file, such as `users[0].user.`.
    prefix: String,
    value: &'a Value,
}

/// The tree of a YAML or JSON file.
pub fn decode(file: &Path, bytes: &[u8]) -> Result<Value, Error> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    yaml::first(&text)
        .map_err(|Fault { line, reason }| Error::file(&file.to_string_lossy(), Some(line), reason))
}

impl<'a> Fields<'a> {
    pub fn root(file: &'a Path, value: &'a Value) -> Result<Self, Error> {
        if !value.is_object() && !value.is_null() {
            return Err(Error::file(
                &file.to_string_lossy(),
                None,
                "it is not a map of fields",
            ));
        }
        let prefix = String::new();
        Ok(Self {
            file,
            prefix,
            value,
        })
    }

    pub fn error(&self, key: &str, problem: impl Display) -> Error {
        let reason = format!("{}{key} {problem}", self.prefix);
        Error::file(&self.file.to_string_lossy(), None, reason)
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn value(&self, key: &str) -> &'a Value {
        &self.value[key]
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        self.value
            .as_object()
            .into_iter()
            .flat_map(|map| map.keys())
    }

    pub fn text(&self, key: &str) -> Result<Option<String>, Error> {
        let text = self.as_text(key, self.value(key))?;
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    pub fn required(&self, key: &str) -> Result<String, Error> {
        self.text(key)?.ok_or_else(|| self.error(key, "is not set"))
    }

    pub fn texts(&self, key: &str) -> Result<Vec<String>, Error> {
        let items = self.list(key)?.iter();
        items.map(|item| self.as_text(key, item)).collect()
    }

    pub fn flag(&self, key: &str) -> Result<bool, Error> {
        match self.value(key) {
            Value::Null => Ok(false),
            Value::Bool(flag) => Ok(*flag),
            _ => Err(self.error(key, "is not true or false")),
        }
    }

    pub fn map(&self, key: &str) -> Result<Self, Error> {
        self.as_map(key, self.value(key))
    }

    pub fn maps(&self, key: &str) -> Result<Vec<Self>, Error> {
        let items = self.list(key)?.iter().enumerate();
        items
            .map(|(index, item)| self.as_map(&format!("{key}[{index}]"), item))
            .collect()
    }

    /// A relative path starts from the folder of the file that it is written in.
    pub fn path(&self, key: &str) -> Result<Option<PathBuf>, Error> {
        let folder = self.file.parent().unwrap_or(Path::new(""));
        Ok(self.text(key)?.map(|path| folder.join(path)))
    }

    /// The content of the file that `key` names, or that `KEY-data` holds in base64.
    pub fn content(&self, key: &str, read: &ReadFile<'_>) -> Result<Option<Vec<u8>>, Error> {
        let data_key = format!("{key}-data");
        let bytes = match (self.path(key)?, self.text(&data_key)?) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => {
                return Err(self.error(key, format!("is set, and so is {data_key}")));
            }
            // The path is not quoted, since a key is often pasted in its place.
            (Some(path), None) => read(&path).map_err(|error| {
                self.error(key, format!("names a file that cannot be read: {error}"))
            })?,
            (None, Some(data)) => STANDARD
                .decode(data.replace(['\r', '\n'], ""))
                .map_err(|_| self.error(&data_key, "is not base64"))?,
        };
        Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
    }

    fn list(&self, key: &str) -> Result<&'a [Value], Error> {
        match self.value(key) {
            Value::Null => Ok(&[]),
            Value::Array(items) => Ok(items),
            _ => Err(self.error(key, "is not a list")),
        }
    }

    fn as_text(&self, key: &str, value: &Value) -> Result<String, Error> {
        match value {
            Value::Null => Ok(String::new()),
            Value::String(text) => Ok(text.clone()),
            _ => Err(self.error(key, "is not a string; quote it")),
        }
    }

    fn as_map(&self, key: &str, value: &'a Value) -> Result<Self, Error> {
        if !value.is_object() && !value.is_null() {
            return Err(self.error(key, "is not a map"));
        }
        Ok(Self {
            file: self.file,
            prefix: format!("{}{key}.", self.prefix),
            value,
        })
    }
}
