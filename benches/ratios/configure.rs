//! What `funtrace cc` adds to configuring a CMake project, which is all tiny compiles and links.

use std::fs;

use crate::measure::{cost, print_ratio, quickest};
use crate::support::{Sandbox, have};

const PROJECT: &str = "cmake_minimum_required(VERSION 3.21)
project(checks C CXX)
include(CheckFunctionExists)
include(CheckIncludeFile)
include(CheckTypeSize)
find_package(Threads)
foreach(header stdint.h unistd.h sys/mman.h absent.h)
    check_include_file(${header} HAVE_${header})
endforeach()
foreach(function fseeko strerror mmap absent)
    check_function_exists(${function} HAVE_${function})
endforeach()
foreach(type long size_t off_t)
    check_type_size(${type} SIZE_OF_${type})
endforeach()
";

const AS_LAUNCHER: &str = "export CMAKE_C_COMPILER_LAUNCHER='funtrace;cc' \
    CMAKE_CXX_COMPILER_LAUNCHER='funtrace;cc' CMAKE_C_LINKER_LAUNCHER='funtrace;cc' \
    CMAKE_CXX_LINKER_LAUNCHER='funtrace;cc'";
const AS_COMPILER: &str = "export CC='funtrace cc cc' CXX='funtrace cc c++'";

pub fn run() {
    if !have("cmake") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("CMakeLists.txt", PROJECT);
    let configure = |setting: &str| {
        let _ = fs::remove_dir_all(sandbox.path("build"));
        cost(&mut sandbox.shell(&format!("{setting}; cmake -B build >/dev/null")))
    };
    let [plain, launcher, compiler] = quickest(
        5,
        [&|| configure("export CC=cc CXX=c++"), &|| configure(AS_LAUNCHER), &|| {
            configure(AS_COMPILER)
        }],
    )
    .map(|cost| cost.seconds * 1e3);
    print_ratio("configuring with cc as CMake's launcher", (launcher, plain), "ms");
    print_ratio("configuring with CC='funtrace cc cc'", (compiler, plain), "ms");
}
