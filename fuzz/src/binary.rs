//! Checks that a damaged executable at worst gives poorer function names.

use std::io::Write;

use funtrace_decoder::symbols::{Binary, Search};

/// The number of places in the file to look up, besides its symbols.
const PROBES: usize = 32;

pub fn check_binary(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let path = file.path().to_string_lossy();
    let binary = match Binary::open(&path, None, &Search::default()) {
        Ok(binary) => binary,
        Err(error) => return assert!(error.to_string().contains(&*path), "{error}"),
    };
    let offsets = (0..bytes.len() as u64).step_by(bytes.len().div_ceil(PROBES));
    let probes = offsets.filter_map(|offset| binary.address_at_offset(offset));
    for address in binary.symbols().map(|symbol| symbol.start).chain(probes) {
        assert_eq!(binary.describe(address).module.as_deref(), Some(&*path));
        binary.line_at(address);
    }
}
