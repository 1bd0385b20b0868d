//! Reads the files of a credential, and tells whether they have changed since.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

use std::{
    fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{
    config::open_file,
    model::{
        problem::{Problem, Reason},
        text::shell_word,
    },
    pki::Roots,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The files that a credential was read from, as they were then.
#[derive(Debug, Clone, Default)]
pub struct CredentialFiles {
    files: Vec<(PathBuf, Option<Stamp>)>,
    /// Those that the kubeconfig names for a key or a token.
    pub secrets: Vec<PathBuf>,
}

type Stamp = (u64, u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

impl CredentialFiles {
    /// False until a file has been noted.
    pub fn are_unchanged(&self) -> bool {
        !self.files.is_empty() && self.files.iter().all(|(path, then)| stamp(path) == *then)
    }

    /// Notes a file that matters only by being there.
    pub fn exists(&mut self, path: &Path) -> bool {
        let stamp = stamp(path);
        self.files.push((path.to_owned(), stamp));
        stamp.is_some()
    }

    /// Reads a file that holds a key, certificate or token.
    pub fn read(&mut self, path: &Path) -> Result<Vec<u8>, Problem> {
        self.files.push((path.to_owned(), stamp(path)));
        let mut bytes = Vec::new();
        let read =
            open_file(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| unreadable(path, &error))
    }

    /// Reads a file of certificate authorities.
    pub fn roots(&mut self, path: &Path) -> Result<Roots, Problem> {
        Roots::from_pem(&self.read(path)?).map_err(|error| {
            Problem::new(
                Reason::BadCertificate,
                format!("{}: {error}", path.display()),
                "Write it again, whole, in PEM.",
            )
        })
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Problem {
    let remedy = if error.kind() == io::ErrorKind::PermissionDenied {
        let group = nix::unistd::Group::from_gid(nix::unistd::getegid()).ok().flatten();
        let group = group.map_or_else(|| nix::unistd::getegid().to_string(), |group| group.name);
        let file = shell_word(&path.to_string_lossy());
        format!(
            "Put it in a folder that hostlet may enter, and run: sudo chgrp {group} {file} && \
             sudo chmod 640 {file}"
        )
    } else {
        "Put the file there, or correct the path.".to_owned()
    };
    Problem::new(Reason::BadKubeconfig, format!("Cannot read {}: {error}", path.display()), remedy)
}
