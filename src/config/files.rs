//! Reads the main file and its drop-ins.

#![expect(clippy::disallowed_methods, reason = "its own functions are banned outside pools")]

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{ConfigError, ServiceConfig, item::Item, parse};

pub const DEFAULT_FILE: &str = "/etc/hostlet/hostlet.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DROP_INS: usize = 256;

#[derive(Debug, Clone)]
pub struct Location {
    pub file: PathBuf,
    /// Whether the file must exist. The default one need not.
    pub required: bool,
}

/// The text of every file, in the order in which they apply.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Files(Vec<(PathBuf, String)>);

impl Location {
    pub fn new(chosen: Option<PathBuf>) -> Self {
        let required = chosen.is_some();
        let file = chosen.unwrap_or_else(|| DEFAULT_FILE.into());
        // If the default file is there now, its absence at a reload is an error and not an empty file.
        Self { required: required || file.exists(), file }
    }

    pub fn read(&self) -> Result<Files, ConfigError> {
        let absent = !self.required && self.file.try_exists().is_ok_and(|exists| !exists);
        let main = if absent { None } else { Some(self.file.clone()) };
        let read = |path: PathBuf| read_text(&path).map(|text| (path, text));
        main.into_iter().chain(self.drop_ins()?).map(read).collect::<Result<_, _>>().map(Files)
    }

    fn drop_ins(&self) -> Result<Vec<PathBuf>, ConfigError> {
        let folder = self.file.with_extension("d");
        let listed = fs::read_dir(&folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = match listed {
            Ok(paths) => paths,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(unreadable(&folder, &error)),
        };
        // Editors keep their lock and swap files under names that begin with a dot.
        paths.retain(|path| {
            path.extension().is_some_and(|extension| extension == "toml")
                && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        });
        if paths.len() > MAX_DROP_INS {
            let cause = format!("it has {} files, and the limit is {MAX_DROP_INS}", paths.len());
            return Err(ConfigError::in_file(&folder, cause, "Merge some of them."));
        }
        paths.sort();
        // Opening a FIFO would wait for a writer. A link to /dev/null masks a drop-in, as in systemd.
        let is_fifo =
            |path: &&PathBuf| fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo());
        if let Some(fifo) = paths.iter().find(is_fifo) {
            return Err(ConfigError::in_file(fifo, "it is a FIFO, not a file", "Remove it."));
        }
        Ok(paths)
    }
}

impl Files {
    /// Texts in place of files.
    pub fn of(texts: &[&str]) -> Self {
        let name = |index| PathBuf::from(format!("/etc/{index}.toml"));
        Self((0..).map(name).zip(texts.iter().map(|text| text.to_string())).collect())
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(path, _)| path.as_path())
    }

    /// The `state_dir` that the files name, even if they have errors.
    pub fn state_dir(&self) -> Option<PathBuf> {
        self.0.iter().rev().find_map(|(path, text)| parse::state_dir(path, text))
    }

    pub fn parse<C: ServiceConfig>(&self) -> Result<C, ConfigError> {
        let mut merged = Item::empty_table();
        for (path, text) in &self.0 {
            let mut fragment = parse::fragment(path, text)?;
            fragment.retain(C::KEYS);
            merged.merge(fragment)?;
        }
        C::read(&mut merged.section()?)
    }
}

/// Opens a file for reading. A FIFO that nobody writes to reads as empty, and does not block.
pub fn open_file(path: &Path) -> io::Result<fs::File> {
    let file = fs::File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(file)
}

fn read_text(path: &Path) -> Result<String, ConfigError> {
    use io::Read;
    let mut text = String::new();
    let length = open_file(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| unreadable(path, &error))?;
    // Taken as an empty configuration, it would remove every label.
    if length == 0 && fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo()) {
        return Err(ConfigError::in_file(path, "it is a FIFO, not a file", "Remove it."));
    }
    if length as u64 > MAX_FILE_BYTES {
        let fix = "Split it into drop-in files, or keep large values elsewhere.";
        return Err(ConfigError::in_file(path, "it is over the limit of 1 MiB", fix));
    }
    Ok(text)
}

fn unreadable(path: &Path, error: &io::Error) -> ConfigError {
    let fix = match error.kind() {
        io::ErrorKind::InvalidData => "Save it as UTF-8.",
        io::ErrorKind::PermissionDenied => "Let the user that runs hostlet read it.",
        _ => "Create it, or name the right file with --config.",
    };
    ConfigError::in_file(path, format!("cannot read it: {error}"), fix)
}
