//! When and where a snapshot was taken: the `SNAPORIG` chunk.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::buffer::{Append, OutOfMemory, push, until_nul};
use crate::clock::{ClockPair, NANOS_PER_SECOND, Ticks};
use crate::modules::segments;

/// What a machine says of itself at one moment.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Stamp {
    /// Its nanoseconds count from 1970, and are 0 if the time is not known.
    pub wall_clock: ClockPair,
    /// Padded with NULs.
    pub host: [u8; 64],
}

#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// As in a [`Stamp`].
    pub wall_clock: ClockPair,
    pub host: Vec<u8>,
    /// The executable's. Empty if it has none.
    pub build_id: Vec<u8>,
    /// The user's keys and values.
    pub labels: Vec<(Vec<u8>, Vec<u8>)>,
    /// The process had exited with status 0.
    pub is_after_clean_exit: bool,
}

/// After the wall clock, the payload is a list of these. The key and the value follow each.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct FieldHeader {
    kind: u32,
    key_length: u32,
    value_length: u32,
}

const HOST: u32 = 1;
const BUILD_ID: u32 = 2;
const LABEL: u32 = 3;
const CLEAN_EXIT: u32 = 4;

fn copied(bytes: &[u8]) -> Result<Vec<u8>, OutOfMemory> {
    let mut copy = Vec::new();
    copy.put(bytes).map(|()| copy)
}

impl Origin {
    /// Takes the time and the host from a later stamp, as far as that has them.
    pub fn update(&mut self, stamp: &Stamp) -> Result<(), OutOfMemory> {
        if stamp.wall_clock.nanos != 0 {
            self.wall_clock = stamp.wall_clock;
        }
        if stamp.host[0] != 0 {
            self.host = copied(until_nul(&stamp.host))?;
        }
        Ok(())
    }

    /// The executable is the module around `entry_point`. If that is not known, it is taken to be
    /// the lowest one, as it nearly always is.
    pub fn new(stamp: &Stamp, entry_point: u64, modules: &[u8]) -> Result<Origin, OutOfMemory> {
        let mut loaded = segments(modules).filter(|segment| segment.is_loaded());
        let executable = loaded.find(|segment| entry_point == 0 || segment.contains(entry_point));
        Ok(Origin {
            wall_clock: stamp.wall_clock,
            host: copied(until_nul(&stamp.host))?,
            build_id: copied(executable.map_or(&[], |segment| segment.build_id))?,
            labels: Vec::new(),
            is_after_clean_exit: false,
        })
    }

    /// The nanoseconds from 1970 to `time`.
    pub fn unix_nanos(&self, time: Ticks, ticks_per_second: u64) -> Option<u64> {
        let ClockPair { ticks, nanos } = Some(self.wall_clock).filter(|clock| clock.nanos != 0)?;
        let elapsed = (i128::from(time.0) - i128::from(ticks.0)) * i128::from(NANOS_PER_SECOND);
        (i128::from(nanos) + elapsed.checked_div(ticks_per_second.into())?).try_into().ok()
    }

    /// Appends the payload.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        out.put(&self.wall_clock)?;
        let mut put_field = |kind, key: &[u8], value: &[u8]| {
            let key_length = key.len() as u32;
            out.put(&FieldHeader { kind, key_length, value_length: value.len() as u32 })?;
            out.put(key)?;
            out.put(value)
        };
        put_field(HOST, b"", &self.host)?;
        put_field(BUILD_ID, b"", &self.build_id)?;
        if self.is_after_clean_exit {
            put_field(CLEAN_EXIT, b"", b"")?;
        }
        self.labels.iter().try_for_each(|(key, value)| put_field(LABEL, key, value))
    }

    /// `None` if the payload is damaged. Unknown kinds of field are skipped.
    pub fn parse(payload: &[u8]) -> Option<Origin> {
        let (wall_clock, mut fields) = ClockPair::read_from_prefix(payload).ok()?;
        let mut origin = Origin { wall_clock, ..Origin::default() };
        while let Ok((header, rest)) = FieldHeader::read_from_prefix(fields) {
            let (key, rest) = rest.split_at_checked(header.key_length as usize)?;
            let (value, rest) = rest.split_at_checked(header.value_length as usize)?;
            let value = copied(value).ok()?;
            match header.kind {
                HOST => origin.host = value,
                BUILD_ID => origin.build_id = value,
                LABEL => push(&mut origin.labels, (copied(key).ok()?, value)).ok()?,
                CLEAN_EXIT => origin.is_after_clean_exit = true,
                _ => {}
            }
            fields = rest;
        }
        Some(origin)
    }
}

#[test]
fn an_origin_is_read_back_and_dates_ticks_on_either_side() {
    let origin = Origin {
        wall_clock: ClockPair { ticks: Ticks(3000), nanos: 50_000 },
        host: b"db7".into(),
        build_id: [1, 0, 2].into(),
        labels: [(b"zone".into(), b"a=b".into())].into(),
        is_after_clean_exit: true,
    };
    let mut payload = Vec::new();
    origin.write(&mut payload).unwrap();
    let read = Origin::parse(&payload).unwrap();
    assert_eq!(alloc::format!("{read:?}"), alloc::format!("{origin:?}"));
    let times = [0, 6000].map(|time| read.unix_nanos(Ticks(time), 3 * NANOS_PER_SECOND));
    assert_eq!(times, [Some(49_000), Some(51_000)]);
    assert!(Origin::parse(&payload[..payload.len() - 1]).is_none());
    assert_eq!(Origin::default().unix_nanos(Ticks(1), 1), None);
}
