//! Where this machine's compilers, libraries and interpreters are, also in the user's home.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const SYSTEM: [&str; 11] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/opt",
    "/nix/store",
    "/gnu/store",
    "/proc",
    "/sys",
];
/// The entries of /etc that are readable. The rest of /etc may hold secrets.
const SETTINGS: [&str; 12] = [
    "alternatives",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "localtime",
    "locale.alias",
    "passwd",
    "group",
    "nsswitch.conf",
    "os-release",
    "OpenCL",
    "ascend_install.info",
];
/// The readable folders of a prefix such as ~/.local, whose other folders hold the user's data.
const PARTS: [&str; 7] = ["bin", "lib", "lib64", "libexec", "include", "nvvm", "targets"];
const FOLDER_LISTS: [&str; 6] =
    ["LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CUDA_HOME", "CUDA_PATH", "ASCEND_HOME_PATH"];

pub fn readable() -> &'static BTreeSet<PathBuf> {
    static PATHS: LazyLock<BTreeSet<PathBuf>> = LazyLock::new(find);
    &PATHS
}

fn listed(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default())
        .filter(|path| path.is_absolute())
        .collect()
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    listed("PATH").into_iter().map(|folder| folder.join(name)).find(|file| file.is_file())
}

/// Whether a folder holds the home or the current folder, so that opening it would open the user's
/// files.
pub fn holds_users_files(folder: &Path) -> bool {
    env::home_dir().into_iter().chain(env::current_dir()).any(|own| own.starts_with(folder))
}

fn find() -> BTreeSet<PathBuf> {
    let compiler = env::var("CC").unwrap_or_default();
    let programs =
        ["cc", "c++", "nvcc", "python3"].into_iter().chain(compiler.split_whitespace().take(1));
    let real_folders = programs
        .filter_map(|name| Some(find_program(name)?.canonicalize().ok()?.parent()?.to_owned()));
    let mut paths: BTreeSet<PathBuf> = FOLDER_LISTS.into_iter().flat_map(listed).collect();
    for folder in listed("PATH").into_iter().chain(real_folders) {
        let prefix = folder.parent().unwrap_or(&folder);
        if folder.ends_with("shims")
            || ["conda-meta", "pyvenv.cfg"].iter().any(|mark| prefix.join(mark).exists())
        {
            paths.insert(prefix.to_owned());
        } else if folder.ends_with("bin") && !holds_users_files(prefix) {
            paths.extend(PARTS.map(|part| prefix.join(part)));
        }
        paths.insert(folder);
    }
    paths.retain(|path| {
        !holds_users_files(path) && !SYSTEM.iter().any(|system| path.starts_with(system))
    });
    paths.extend(
        SYSTEM
            .map(PathBuf::from)
            .into_iter()
            .chain(SETTINGS.map(|name| Path::new("/etc").join(name))),
    );
    paths
}
