//! A plan as bytes: a magic string, each array after its length, and a checksum.

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use crate::{Error, Plan};

/// The number changes with the layout of any array.
const MAGIC: &[u8] = b"funtrace plan 1\n";

impl Plan {
    pub fn to_bytes(&self) -> Vec<u8> {
        let arrays = [
            self.totals.as_bytes(),
            self.functions.as_bytes(),
            self.left_out.as_bytes(),
            self.parts.as_bytes(),
            self.owners.as_bytes(),
            self.jumps.as_bytes(),
            self.code.as_bytes(),
            self.fixups.as_bytes(),
            self.rows.as_bytes(),
            self.skips.as_bytes(),
        ];
        let sizes: usize = arrays.iter().map(|array| size_of::<u64>() + array.len()).sum();
        let mut bytes = Vec::with_capacity(MAGIC.len() + sizes + size_of::<u32>());
        bytes.extend(MAGIC);
        for array in arrays {
            bytes.extend((array.len() as u64).to_le_bytes());
            bytes.extend(array);
        }
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Fails if the bytes are damaged, or were written by another version of the planner.
    pub fn from_bytes(bytes: &[u8]) -> Result<Plan, Error> {
        parse(bytes).ok_or(Error::BadCache)
    }
}

fn parse(bytes: &[u8]) -> Option<Plan> {
    let (contents, checksum) = bytes.split_last_chunk()?;
    let rest = &mut contents.strip_prefix(MAGIC)?;
    if crc32fast::hash(contents) != u32::from_le_bytes(*checksum) {
        return None;
    }
    Some(Plan {
        totals: take_array(rest)?.pop()?,
        functions: take_array(rest)?,
        left_out: take_array(rest)?,
        parts: take_array(rest)?,
        owners: take_array(rest)?,
        jumps: take_array(rest)?,
        code: take_bytes(rest)?.to_vec(),
        fixups: take_array(rest)?,
        rows: take_array(rest)?,
        skips: take_array(rest)?,
    })
}

fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    *rest = after;
    rest.split_off(..usize::try_from(u64::from_le_bytes(*length)).ok()?)
}

fn take_array<T: TryFromBytes + Immutable>(rest: &mut &[u8]) -> Option<Vec<T>> {
    let items = take_bytes(rest)?.chunks_exact(size_of::<T>());
    let mut array = Vec::with_capacity(items.len());
    for item in items {
        array.push(T::try_read_from_bytes(item).ok()?);
    }
    Some(array)
}
