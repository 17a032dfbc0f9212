//! Standing in for the `etcd` and `kube-apiserver` that controller-runtime's envtest launches.

mod apiserver;
mod control_plane;
mod etcd;
mod flags;

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;

use super::{Failure, say};
use flags::Flags;

/// Says that the programs beside it are ours, and so may be replaced.
const MARK: &str = ".crdlite-assets";

#[derive(Args)]
pub(super) struct Options {
    /// The folder to fill; its full path is printed
    #[arg(value_parser = super::real_path())]
    dir: PathBuf,
}

#[derive(Clone, Copy)]
pub(super) enum Program {
    ApiServer,
    Etcd,
}

impl Program {
    const ALL: [Self; 2] = [Self::ApiServer, Self::Etcd];

    fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::Etcd => "etcd",
        }
    }

    /// The program whose name this process was started under.
    pub(super) fn invoked() -> Option<Self> {
        let path = PathBuf::from(std::env::args_os().next()?);
        let name = path.file_stem()?;
        Self::ALL.into_iter().find(|program| name == program.name())
    }

    pub(super) async fn run(self) -> Result<(), Failure> {
        let words = std::env::args_os().skip(1);
        let flags = Flags::parse(words.map(|word| word.to_string_lossy().into_owned()));
        let (name, version) = (self.name(), env!("CARGO_PKG_VERSION"));
        if ["help", "h", "version"].iter().any(|flag| flags.has(flag)) {
            // envtest looks for lines that start with a flag, and passes some only if they are listed.
            say(format_args!(
                "{name}: crdlite {version}, standing in for it under envtest"
            ));
            return Ok(());
        }
        match self {
            Self::ApiServer => apiserver::run(flags).await,
            Self::Etcd => etcd::run(flags).await,
        }
    }
}

pub(super) fn write_assets(options: &Options) -> Result<(), Failure> {
    let dir = std::path::absolute(&options.dir)?;
    let paths = Program::ALL.map(|program| dir.join(format!("{}{EXE_SUFFIX}", program.name())));
    let taken = paths.iter().find(|path| path.symlink_metadata().is_ok());
    if let Some(path) = taken.filter(|_| !dir.join(MARK).exists()) {
        return Err(format!("{} is not crdlite's; name another folder", path.display()).into());
    }
    fill(&dir, &paths).map_err(|cause| format!("cannot fill {}: {cause}", dir.display()))?;
    say(dir.display());
    Ok(())
}

fn fill(dir: &Path, programs: &[PathBuf]) -> std::io::Result<()> {
    fs::create_dir_all(dir)?;
    fs::write(dir.join(MARK), "")?;
    let crdlite = std::env::current_exe()?;
    for program in programs {
        place(&crdlite, program)?;
    }
    // Only suites that call KubeCtl() need it.
    let kubectl = format!("kubectl{EXE_SUFFIX}");
    let search = std::env::var_os("PATH").unwrap_or_default();
    let mut found = std::env::split_paths(&search).map(|folder| folder.join(&kubectl));
    match found.find(|path| path.is_file()) {
        Some(path) if !dir.join(&kubectl).exists() => {
            place(&path.canonicalize()?, &dir.join(kubectl))
        }
        _ => Ok(()),
    }
}

/// By a rename, so that a suite that is running keeps the program it has.
fn place(source: &Path, target: &Path) -> std::io::Result<()> {
    let staging = tempfile::tempdir_in(target.parent().unwrap_or(target))?;
    let staged = staging.path().join("program");
    fs::hard_link(source, &staged).or_else(|_| fs::copy(source, &staged).map(drop))?;
    fs::rename(staged, target)
}
