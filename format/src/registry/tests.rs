//! Reading the registries of this release, of an older one and of a later one.

use alloc::vec;

use super::*;
use crate::modules::Segment;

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
    assert_eq!(header.read_module_table(&process).unwrap(), b"table");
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

/// The registry of this release after `change`, as a reader sees it.
fn registry_after(change: impl FnOnce(&Registry)) -> (RegistryHeader, Vec<u8>) {
    let mut words = vec![0u64; size_of::<Registry>() / size_of::<u64>()];
    let registry = Registry::mut_from_bytes(words.as_mut_bytes()).unwrap();
    registry.describe_layout();
    registry.header.magic = MAGIC;
    change(registry);
    let process = Bytes(words.as_bytes().to_vec());
    let header = RegistryHeader::read(&process, Place::default()).unwrap();
    let modules = header.read_modules(&process).unwrap();
    (header, modules)
}

/// The segment that goes at `time`: one of seven libraries, at one of `places` addresses.
fn unloaded_at(time: u64, places: u64) -> Segment<'static> {
    let start = 0x10_000 * (1 + time % places);
    let path = &b"/lib/plugins/abcdefg"[..13 + time as usize % 7];
    Segment { path, ..Segment::forgotten(start..start + 0x1000, Ticks(time)) }
}

fn add(registry: &Registry, added: impl Iterator<Item = Segment<'static>>) {
    let mut table = Vec::new();
    added.for_each(|segment| segment.write(&mut table).unwrap());
    registry.update_modules(&table).unwrap();
}

#[test]
fn an_unloaded_segment_is_known_or_known_to_be_forgotten() {
    const UNLOADS: u64 = 12_000;
    for places in [1, 3, 100] {
        let all = || (1..=UNLOADS).map(|time| unloaded_at(time, places));
        let (header, table) = registry_after(|registry| add(registry, all()));
        assert!(!header.is_module_table_full());
        let (forgotten, known): (Vec<_>, Vec<_>) =
            segments(&table).partition(|it| it.is_forgotten());
        assert!(known.len() > 4000);
        let overwritten = UNLOADS as usize - known.len();
        assert!(all().skip(overwritten).collect::<Vec<Segment>>() == known);
        for old in all().take(overwritten) {
            let covers = |range: &Segment| {
                range.start <= old.start && old.end <= range.end && old.gone <= range.gone
            };
            assert!(forgotten.iter().any(covers), "{old:?}");
        }
    }
}

#[test]
fn a_library_that_is_reloaded_in_place_takes_one_record() {
    let reloads = (1..=10_000).map(|count| unloaded_at(7 * count, 1));
    let (_, table) = registry_after(|registry| add(registry, reloads));
    assert_eq!(segments(&table).collect::<Vec<_>>(), [unloaded_at(70_000, 1)]);
}

#[test]
fn a_full_module_table_says_so_and_spoils_no_other_record() {
    let loaded = (1..6000).map(|time| Segment { gone: Ticks::NEVER, ..unloaded_at(time, 6000) });
    let gone = unloaded_at(1, 1);
    let (header, table) = registry_after(|registry| add(registry, loaded.chain([gone])));
    assert!(header.is_module_table_full());
    assert_eq!(segments(&table).last(), Some(gone));
}
