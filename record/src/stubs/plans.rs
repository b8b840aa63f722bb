//! The cache of plans, by build-id.

use std::fs::{self, Permissions};
use std::hash::{BuildHasher, Hash};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use funtrace_decoder::symbols::{ElfFile, hex};
use funtrace_planner::{Chosen, Error, LeftOut, Options, Plan, Reason};
use object::Object;
use rustc_hash::FxBuildHasher;

/// Beyond this, the oldest plans are deleted.
const MAX_CACHE_BYTES: u64 = 256 << 20;

pub struct Plans {
    folder: PathBuf,
    /// Tells this build of funtrace from others, which may plan differently.
    planner: u64,
}

impl Plans {
    pub fn new(cache: &Path) -> Plans {
        let own_file = fs::metadata("/proc/self/exe").ok();
        let planner = hash(own_file.map(|file| (file.len(), file.modified().ok())));
        Plans { folder: cache.join("plans"), planner }
    }

    pub fn get(&self, file: &ElfFile, options: Options) -> Result<Plan, Error> {
        self.cached(file, options, || Plan::new(file.data(), options))
    }

    pub fn get_chosen(
        &self,
        file: &ElfFile,
        options: Options,
        chosen: &[Chosen],
    ) -> Result<Plan, Error> {
        self.cached(file, (options, chosen), || Plan::of_chosen(file.data(), options, chosen))
    }

    /// A cache that cannot be read or written only costs time.
    fn cached(
        &self,
        file: &ElfFile,
        settings: impl Hash,
        make: impl FnOnce() -> Result<Plan, Error>,
    ) -> Result<Plan, Error> {
        let kind = hash((self.planner, settings));
        let path = self.folder.join(format!("{}-{kind:x}", identity(file)));
        if let Some(plan) = fs::read(&path).ok().and_then(|bytes| Plan::from_bytes(&bytes).ok()) {
            return Ok(plan);
        }
        funtrace_decoder::parallel::prepare();
        let plan = make()?;
        let _ = fs::create_dir_all(&self.folder);
        // A plan holds some of the file's code, which other users may not be allowed to read.
        let _ = funtrace_files::replace(&path, &plan.to_bytes(), Permissions::from_mode(0o600));
        self.remove_oldest();
        Ok(plan)
    }

    fn remove_oldest(&self) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let described = entries.filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        });
        let mut plans: Vec<_> = described.collect();
        plans.sort_unstable();
        let mut total = 0;
        for (_, size, path) in plans.into_iter().rev() {
            if total > MAX_CACHE_BYTES {
                let _ = fs::remove_file(path);
            }
            total += size;
        }
    }
}

/// What a plan leaves out, but for the PLT and the program's entry point, which nobody calls.
pub fn missing_functions<'p>(plan: &'p Plan, file: &ElfFile) -> impl Iterator<Item = &'p LeftOut> {
    let entry_point = file.parse().map(|elf| elf.entry());
    plan.left_out()
        .iter()
        .filter(move |code| code.reason != Reason::Plt && Some(code.address) != entry_point)
}

/// What tells a file from others. Stripping it or editing it keeps the build-id, but not the size.
pub(super) fn identity(file: &ElfFile) -> String {
    const LONGEST_BUILD_ID: usize = 32;
    let build_id = file.build_id().filter(|id| (1..=LONGEST_BUILD_ID).contains(&id.len()));
    let name = build_id.map_or_else(|| format!("{:x}", hash(file.data())), hex);
    format!("{name}-{}", file.data().len())
}

pub fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
