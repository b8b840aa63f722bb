//! Reading the registries of this release, of an older one and of a later one.

use alloc::vec;

use super::*;

/// A registry at address 0.
struct Bytes(Vec<u8>);

impl ProcessMemory for Bytes {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.0.get(place.address as usize..)?.get(..into.len())?);
        Some(())
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        Ticks::NEVER
    }
}

const CULLING: Culling = Culling { address: 7, from: Ticks(8), until: Ticks(9) };
const RING: Place = Place { address: 0x5000, offset: 0x6000 };

fn put(bytes: &mut [u8], offset: usize, value: &(impl IntoBytes + Immutable + ?Sized)) {
    bytes[offset..][..size_of_val(value)].copy_from_slice(value.as_bytes());
}

/// A header with one ring, one culling and a module table, and `0xff` in all that follows it.
fn header_of_layout(version: u64) -> Vec<u8> {
    let mut bytes = vec![0xff; 3 << 20];
    bytes[..offset_of!(RegistryHeader, size)].fill(0);
    put(&mut bytes, 0, &MAGIC);
    put(&mut bytes, offset_of!(RegistryHeader, version), &version);
    // ring_count, culling_count, modules_version and both lengths, where layout 1 has them.
    put(&mut bytes, 216, &[1u64, 1, 1, 0, 5]);
    bytes
}

fn check_contents(bytes: Vec<u8>) -> RegistryHeader {
    let process = Bytes(bytes);
    let header = RegistryHeader::read(&process, Place::default()).unwrap();
    assert!(header.is_readable());
    assert_eq!(header.read_rings(&process).unwrap(), [RING]);
    assert_eq!(header.read_modules(&process).unwrap(), b"table");
    assert_eq!(header.read_cullings(&process).unwrap(), [CULLING]);
    header
}

#[test]
fn layout_1_is_read_at_its_fixed_offsets() {
    let mut bytes = header_of_layout(1);
    put(&mut bytes, 2360, &RING);
    put(&mut bytes, 2360 + (1 << 20) + (1 << 18), "table");
    put(&mut bytes, 2360 + (1 << 20) + (1 << 19), &CULLING);
    assert_eq!(check_contents(bytes).features, Features::default());
}

#[test]
fn a_later_runtime_may_have_a_longer_header_and_other_tables() {
    let mut bytes = header_of_layout(LAYOUT_VERSION);
    let size_features_and_tables = [9000u64, 1 << 63, 10_000, 4, 20_000, 64, 30_000, 2];
    put(&mut bytes, offset_of!(RegistryHeader, size), &size_features_and_tables);
    put(&mut bytes, 10_000, &RING);
    put(&mut bytes, 20_000 + 64, "table");
    put(&mut bytes, 30_000, &CULLING);
    assert_eq!(check_contents(bytes).culling_capacity(), 2);
}

#[test]
fn fields_beyond_the_stated_size_read_as_zero() {
    let mut bytes = header_of_layout(LAYOUT_VERSION);
    let size = offset_of!(RegistryHeader, culling_table) as u64;
    put(&mut bytes, offset_of!(RegistryHeader, size), &size);
    let header = RegistryHeader::read(&Bytes(bytes), Place::default()).unwrap();
    assert_eq!(header.culling_capacity(), 0);
}

#[test]
fn this_releases_registry_reads_back() {
    let mut words = vec![0u64; size_of::<Registry>() / size_of::<u64>()];
    let registry = Registry::mut_from_bytes(words.as_mut_bytes()).unwrap();
    registry.describe_layout();
    registry.header.magic = MAGIC;
    registry.rings[2] = zerocopy::transmute!(RING);
    registry.header.ring_count = 3.into();
    registry.set_modules(b"an older table");
    registry.set_modules(b"table");
    registry.set_cullings(&[CULLING]);
    check_contents(words.as_bytes().to_vec());
}
